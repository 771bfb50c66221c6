/** Users give a queue or a limit by its definition or by its name. */
type Named = string | { readonly name: string };

export function nameOf(target: Named): string;
export function nameOf(target: Named | undefined): string | undefined;
export function nameOf(target: Named | undefined): string | undefined {
  return typeof target === "string" ? target : target?.name;
}
