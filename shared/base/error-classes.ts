/**
 * Has `instanceof` say the same of an error's stored copy as of the error, in a process that may never
 * have seen its class. The copy carries the names of its classes. Every class that extends a built-in
 * error inherits `Error[Symbol.hasInstance]`, which is made to know those names.
 */
export type Class = abstract new (...values: never[]) => unknown;

const CLASSES = Symbol.for("quayside.classes");

const BUILT_IN = [TypeError, RangeError, SyntaxError, ReferenceError, EvalError, URIError];

/** The names of an object's classes, from its own up to `Error`. */
export function classesOf(value: object): string[] {
  const names = [...((value as { [CLASSES]?: string[] })[CLASSES] ?? [])];
  for (let next: unknown = value; next; next = Object.getPrototypeOf(next)) {
    const type: unknown = Object.getOwnPropertyDescriptor(next, "constructor")?.value;
    if (typeof type === "function" && type.name !== "Object") names.push(type.name);
  }
  return [...new Set(names)];
}

/** As `instanceof`, for `Symbol.hasInstance`. */
export function isInstance(this: Class, value: unknown): boolean {
  if (Function.prototype[Symbol.hasInstance].call(this, value)) return true;
  if (!Object.prototype.isPrototypeOf.call(Error.prototype, value as object)) return false;
  const names = (value as { [CLASSES]?: string[] })[CLASSES];
  return !!names && classesOf(this.prototype as object).every((name) => names.includes(name));
}

/** An error with no properties that counts as an instance of these classes. */
export function blankError(classes: string[]): Error {
  const Type = BUILT_IN.find(({ name }) => classes.includes(name)) ?? Error;
  const error = classes.includes("DOMException") ? new DOMException() : new Type();
  const known = classesOf(error);
  if (classes.some((name) => !known.includes(name))) addClasses(error, classes);
  return error;
}

export function addClasses(error: Error, classes: string[]): void {
  Object.defineProperty(error, CLASSES, { value: classes, configurable: true });
  // This changes a global, so it is done only once some error needs it.
  if (!Object.hasOwn(Error, Symbol.hasInstance))
    Object.defineProperty(Error, Symbol.hasInstance, { value: isInstance, configurable: true });
}
