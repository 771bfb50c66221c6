/** A value that all copies of the package in one process share. */
export function processWide<T>(name: string, create: () => T): T {
  const globals = globalThis as Record<symbol, T | undefined>;
  return (globals[Symbol.for(`quayside.${name}`)] ??= create());
}
