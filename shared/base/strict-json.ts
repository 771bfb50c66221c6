/** Rules for outgoing payloads and results, which the app shares with the client. */
import { stringifyJson } from "./bigint-json.js";

export const MAX_DEPTH = 256;

/** The built-in kind of an object, such as `Map`. Unlike `instanceof`, it holds across realms. */
export function tagOf(value: object): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

export function isBytes(data: unknown): data is ArrayBuffer | ArrayBufferView {
  return ArrayBuffer.isView(data) || tagOf(data as object) === "ArrayBuffer";
}

/** A copy, since the caller may reuse its buffer as soon as a send returns its promise. */
export function copyBytes(data: ArrayBuffer | ArrayBufferView): Uint8Array<ArrayBuffer> {
  return ArrayBuffer.isView(data)
    ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice()
    : new Uint8Array(data).slice();
}

/** Whether the object's class, or a parent class, gives it a method or a getter. */
function hasMembers(value: object): boolean {
  const prototype = Object.getPrototypeOf(value) as object | null;
  if (prototype === null || Object.getPrototypeOf(prototype) === null) return false;
  return Reflect.ownKeys(prototype).some((key) => key !== "constructor") || hasMembers(prototype);
}

/** The name of an object's class, if its own properties do not hold its data, as a Map's do not. */
export function opaqueClassOf(value: object): string | undefined {
  if (Array.isArray(value)) return undefined;
  const tag = tagOf(value);
  const isBuiltIn = /^(Error|RegExp|Promise|Map|Set|String)$/.test(tag);
  if (!isBuiltIn && ((tag === "Object" && !hasMembers(value)) || Object.keys(value).length > 0)) {
    return undefined;
  }
  return (tag === "Object" && value.constructor?.name) || tag;
}

/** Extends a path, such as `order.items[2]`, by one key. */
export function pathTo(path: string, holder: object, key: string): string {
  if (Array.isArray(holder)) return `${path}[${key}]`;
  if (/^[A-Za-z_$][\w$]{0,79}$/.test(key)) return `${path}.${key}`;
  return `${path}[${JSON.stringify(key.slice(0, 80))}]`;
}

/** What is wrong with a value that JSON would lose or change. `value` is what `toJSON` gave. */
function faultOf(holder: object, key: string, value: unknown): string | undefined {
  if (typeof value === "number") return Number.isFinite(value) ? undefined : `is ${value}`;
  if (typeof value === "function" || typeof value === "symbol") return `is a ${typeof value}`;
  if (typeof value !== "object") return undefined;
  const original = (holder as Record<string, object>)[key] as object;
  if (value === null) return tagOf(original) === "Date" ? "is an invalid Date" : undefined;
  if (isBytes(original)) return "holds bytes. Write them as base64";
  const name = opaqueClassOf(value);
  return name && `is of the type ${name}. ${name === "Promise" ? "Await" : "Convert"} it first`;
}

/**
 * Writes a payload or a result. Throws a `TypeError` that names the path, starting from `root`, of
 * any part that JSON would lose or change.
 */
export function strictJson(value: unknown, root: string): string {
  /** The objects that hold the present value, outermost first, and the key of each. */
  const parents: object[] = [];
  const keys: string[] = [];
  const refuse = (key: string, fault: string): never => {
    const steps = [...keys, key].slice(1, 21);
    const path = steps.reduce((start, step, i) => pathTo(start, parents[i] as object, step), root);
    throw new TypeError(`${path} ${fault}.`);
  };
  return stringifyJson(value, undefined, (holder, key, item) => {
    while (parents.length > 0 && parents.at(-1) !== holder) {
      parents.pop();
      keys.pop();
    }
    const fault = faultOf(holder, key, item);
    if (fault) refuse(key, fault);
    if (typeof item !== "object" || item === null) return;
    if (parents.includes(item)) refuse(key, "is circular");
    if (parents.length === MAX_DEPTH) refuse(key, `nests deeper than ${MAX_DEPTH} levels`);
    parents.push(item);
    keys.push(key);
  });
}

/** Text is always written as UTF-8, and would be misread under another label. */
export function asUtf8(contentType: string): string {
  return contentType.replace(/(;\s*charset=)(?!"?utf-?8)[^;]*/i, "$1utf-8");
}
