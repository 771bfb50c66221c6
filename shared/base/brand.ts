/**
 * A process may load the package twice, as in a monorepo. These functions make `instanceof` hold
 * across the copies, by a mark on the class's prototype that every copy knows.
 */
import { isInstance, type Class } from "./error-classes.js";

const BRANDS = new Set<string>();

const markOf = (name: string): symbol => Symbol.for(`quayside.${name}`);

/** Makes the instances of `type` count as instances of the class that is branded `name`. */
export function mark(type: Class, name: string): void {
  Object.defineProperty(type.prototype, markOf(name), { value: true });
}

export function brand(type: Class, name: string): void {
  mark(type, name);
  BRANDS.add(name);
  const symbol = markOf(name);
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: Class, value: unknown): boolean {
      // A subclass inherits this method, and needs the ordinary test.
      return this === type ? hasMark(value, symbol) : isInstance.call(this, value);
    },
  });
}

/** Whether a value is of the class branded `name`. It needs no import of that class. */
export function isBranded(value: unknown, name: string): boolean {
  return hasMark(value, markOf(name));
}

/** The names under which a value is branded. */
export function brandsOf(value: object): string[] {
  return [...BRANDS].filter((name) => isBranded(value, name));
}

/** Has one value count as an instance of the classes with these brands. */
export function markValue(value: object, names: string[]): void {
  for (const name of names) Object.defineProperty(value, markOf(name), { value: true });
}

function hasMark(value: unknown, symbol: symbol): boolean {
  try {
    return typeof value === "object" && value !== null && symbol in value;
  } catch {
    // A revoked Proxy throws at every look.
    return false;
  }
}
