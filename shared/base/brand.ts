/**
 * A process may load the package twice, as in a monorepo. These functions make `instanceof` hold
 * across the copies, by a mark on the class's prototype that every copy knows.
 */
type Class = abstract new (...values: never[]) => unknown;

const markOf = (name: string): symbol => Symbol.for(`quayside.${name}`);

/** Makes the instances of `type` count as instances of the class that is branded `name`. */
export function mark(type: Class, name: string): void {
  Object.defineProperty(type.prototype, markOf(name), { value: true });
}

export function brand(type: Class, name: string): void {
  mark(type, name);
  const symbol = markOf(name);
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: Class, value: unknown): boolean {
      // A subclass inherits this method, and needs the ordinary test.
      if (this !== type) return Function.prototype[Symbol.hasInstance].call(this, value);
      return hasMark(value, symbol);
    },
  });
}

/** Whether a value is of the class branded `name`. It needs no import of that class. */
export function isBranded(value: unknown, name: string): boolean {
  return hasMark(value, markOf(name));
}

function hasMark(value: unknown, symbol: symbol): boolean {
  try {
    return typeof value === "object" && value !== null && symbol in value;
  } catch {
    // A revoked Proxy throws at every look.
    return false;
  }
}
