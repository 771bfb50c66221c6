/**
 * A step's value as text, and back.
 *
 * A value that JSON holds exactly is stored as JSON. Any other is stored with `devalue`, which also
 * holds dates, maps, sets, bytes, big integers and cycles. A part that neither can hold, such as a
 * function or a response, is left out: the step has run, and must not run again for its sake. What
 * stands in its place throws when it is used.
 */
import * as devalue from "devalue";
import { brandsOf, markValue } from "../base/brand.js";
import { describeError } from "../base/describe-error.js";
import { blankError, classesOf } from "../base/error-classes.js";
import { PermanentError } from "../base/errors.js";
import { parseJson, stringifyJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import { copyBytes, MAX_DEPTH, opaqueClassOf, pathTo, tagOf } from "../base/strict-json.js";
import { quote, utf8Length } from "../base/text.js";
import type { Outcome } from "./journal.js";

export interface EncodedValue extends Pick<Outcome, "encoding"> {
  /** Missing for `undefined`. */
  text?: string;
}

/** A part that was left out. `why` completes "because it…". */
class Omitted {
  constructor(
    readonly path: string,
    readonly why: string,
  ) {}
}

/** A property that `devalue` would not restore: one of an error, or one named `__proto__`. */
type Extra = [holder: object, key: string, value: unknown, enumerable: boolean];

/** The methods, getters and hidden properties that an object had, and its copy lacks. */
type Lacking = [holder: object, path: string, names: string[]];

/** What `instanceof` says of an error. */
type Lineage = [classes: string[], brands: string[]];

/** Stands for an error while it is written. */
class ErrorCopy {
  readonly #lineage: Lineage;

  constructor(error: object) {
    this.#lineage = [classesOf(error), brandsOf(error)];
  }

  static lineageOf(value: unknown): Lineage | false {
    return value instanceof ErrorCopy && value.#lineage;
  }
}

type Envelope = [value: unknown, extras: Extra[], lacking: Lacking[]];

const KEPT_WHOLE = /^(Date|RegExp|URL|URLSearchParams|ArrayBuffer|Temporal\.\w+)$/;

/** Makes a copy that holds only what can be stored. */
class Copier {
  /** Whether JSON holds the copy exactly. */
  isJson = true;
  readonly extras: Extra[] = [];
  readonly lacking: Lacking[] = [];
  readonly #copies = new Map<object, unknown>();

  /** A thrown error must come back as an error, even if it has `toJSON`. */
  constructor(private readonly isThrown: boolean) {}

  /** `read` gives the part, and may throw, as a getter may. */
  copy(read: () => unknown, path: string, depth: number): unknown {
    try {
      const value = read();
      if (typeof value === "function" || typeof value === "symbol") {
        return this.#omit(path, `is a ${typeof value}`);
      }
      if (typeof value === "object" && value !== null) return this.#object(value, path, depth);
      const isExact =
        typeof value !== "number" || (Number.isFinite(value) && !Object.is(value, -0));
      this.isJson &&= isExact && value !== undefined && typeof value !== "bigint";
      return value;
    } catch (error) {
      return this.#omit(path, `threw ${quote(describeError(error), 200)}`);
    }
  }

  #omit(path: string, why: string): Omitted {
    this.isJson = false;
    return new Omitted(path, why);
  }

  /** Remembers a copy before its parts are copied, since one of them may lead back to it. */
  #begin<T>(value: object, copy: T, isJson = false): T {
    this.isJson &&= isJson;
    this.#copies.set(value, copy);
    return copy;
  }

  #object(value: object, path: string, depth: number): unknown {
    if (this.#copies.has(value)) return this.#begin(value, this.#copies.get(value));
    if (depth === MAX_DEPTH) return this.#omit(path, `nests deeper than ${MAX_DEPTH} levels`);
    const part = (read: () => unknown, at: string): unknown => this.copy(read, at, depth + 1);
    const tag = tagOf(value);
    if (KEPT_WHOLE.test(tag)) return this.#begin(value, value);
    if (ArrayBuffer.isView(value)) return this.#begin(value, copyView(value, tag));
    if (tag === "Map") {
      const map = this.#begin(value, new Map<unknown, unknown>());
      for (const [key, item] of value as Map<unknown, unknown>) {
        const at = `${path}.get(${typeof key === "string" ? quote(key) : "…"})`;
        map.set(
          part(() => key, `a key of ${path}`),
          part(() => item, at),
        );
      }
      return map;
    }
    if (tag === "Set") {
      const set = this.#begin(value, new Set<unknown>());
      for (const item of value as Set<unknown>) set.add(part(() => item, `an item of ${path}`));
      return set;
    }

    const members = value as Record<string, unknown>;
    if (isLive(value)) return this.#omit(path, "is a live object");
    const isError = tag === "Error" || value instanceof Error;
    if (typeof members.toJSON === "function" && !(isError && this.isThrown)) {
      const form = (value as { toJSON(): unknown }).toJSON();
      if (form !== value) return part(() => form, path);
    }
    const opaque = isError ? undefined : opaqueClassOf(value);
    if (opaque) return this.#omit(path, `is of the type ${opaque}`);

    const blank = isError ? new ErrorCopy(value) : Array.isArray(value) ? [] : {};
    const copy = this.#begin(value, blank as Record<string, unknown>, !isError);
    const own = Object.keys(value);
    // A handler may branch on any property of an error, such as a `code` that is a getter.
    const hidden = isError
      ? ["name", "message", "stack", "cause", "errors", ...plainMembers(value)]
      : [];
    for (const key of new Set([...own, ...hidden.filter((name) => name in value)])) {
      const at = pathTo(path, value, key);
      // Beside its request, an HTTP client's response has that request's settings and credentials.
      const item =
        key === "config" && isLive(members.request)
          ? this.#omit(at, "holds a request's credentials")
          : part(() => members[key], at);
      // An array can have named properties too, as a match of a regular expression has.
      const isExtra = Array.isArray(value) ? !/^\d+$/.test(key) : isError || key === "__proto__";
      if (isExtra) this.extras.push([copy, key, item, own.includes(key)]);
      else copy[key] = item;
      this.isJson &&= !isExtra;
    }
    if (Array.isArray(value)) {
      copy.length = value.length;
      this.isJson &&= own.length === value.length;
    }
    const kept = new Set([...own, ...hidden, "constructor"]);
    const lacking = memberNames(value).filter((name) => !kept.has(name));
    if (lacking.length > 0) this.lacking.push([copy, path, lacking]);
    this.isJson &&= lacking.length === 0;
    return copy;
  }
}

/** A view's buffer may hold other data too, as that of a small Buffer does. */
function copyView(view: ArrayBufferView, tag: string): ArrayBufferView {
  const { buffer } = copyBytes(view);
  if (globalThis.Buffer?.isBuffer(view)) return Buffer.from(buffer);
  const View = (globalThis as unknown as Record<string, typeof DataView>)[tag] as typeof DataView;
  return new View(buffer);
}

/** The members by which an object converts or iterates itself, under names that can be stored. */
const SYMBOLS = new Map<string | symbol, string | symbol>(
  [Symbol.iterator, Symbol.toPrimitive].flatMap((symbol) => [
    [symbol, symbol.description as string],
    [symbol.description as string, symbol],
  ]),
);

/** The names of an object's properties and of its classes' members, short of the built-in classes. */
function memberNames(value: object): string[] {
  const keys = Reflect.ownKeys(value).map((key) =>
    typeof key === "symbol" ? SYMBOLS.get(key) : key,
  );
  const names = keys.filter(
    (key) => key && !(key === "length" && Array.isArray(value)),
  ) as string[];
  const parent = Object.getPrototypeOf(value) as object | null;
  const isBuiltIn =
    !parent ||
    !Object.getPrototypeOf(parent) ||
    Array.isArray(parent) ||
    parent === Error.prototype;
  return isBuiltIn ? names : [...new Set([...names, ...memberNames(parent)])];
}

/** The getters and hidden properties that hold no object. One that does may hold a request's credentials. */
function plainMembers(error: object): string[] {
  return memberNames(error).filter((name) => {
    try {
      const value = (error as Record<string, unknown>)[name];
      return Object(value) !== value;
    } catch {
      return false;
    }
  });
}

/** A socket's or a request's own properties are its inner workings, credentials included. */
function isLive(value: unknown): boolean {
  const { on, emit, then } = Object(value) as Record<string, unknown>;
  return (typeof on === "function" && typeof emit === "function") || typeof then === "function";
}

const REDUCERS = {
  Omitted: (value: unknown) => value instanceof Omitted && [value.path, value.why],
  Error: (value: unknown) => ErrorCopy.lineageOf(value),
  Buffer: (value: unknown) => globalThis.Buffer?.isBuffer(value) && value.buffer,
};

/** Never throws. */
export function encodeValue(value: unknown, { isThrown = false } = {}): EncodedValue {
  if (value === undefined) return {};
  const encode = (envelope: Envelope): EncodedValue => {
    return { text: devalue.stringify(envelope, REDUCERS), encoding: "devalue" };
  };
  let why = `is over ${MAX.bytes} bytes`;
  try {
    const copier = new Copier(isThrown);
    const copy = copier.copy(() => value, "value", 0);
    const encoded = copier.isJson
      ? { text: stringifyJson(copy) }
      : encode([copy, copier.extras, copier.lacking]);
    if (utf8Length(encoded.text ?? "") <= MAX.bytes) return encoded;
  } catch (error) {
    why = `could not be written: ${describeError(error)}`;
  }
  return encode([new Omitted("value", why), [], []]);
}

function decodeEnvelope(text: string, standIn: (path: string, why: string) => unknown): Envelope {
  const envelope = devalue.parse(text, {
    Omitted: ([path, why]: [string, string]) => standIn(path, why),
    Error(lineage: Lineage | true) {
      const [classes = [], brands = []] = lineage === true ? [] : lineage;
      const error = blankError(classes);
      markValue(error, brands);
      return error;
    },
    Buffer: (buffer: ArrayBuffer) => Buffer.from(buffer),
  }) as Envelope;
  for (const [holder, key, value, enumerable] of envelope[1]) {
    Object.defineProperty(holder, key, { value, enumerable, writable: true, configurable: true });
  }
  return envelope;
}

/** The value that the step `name` gives its handler. */
export function decodeValue(name: string, { text, encoding }: EncodedValue): unknown {
  if (text === undefined) return undefined;
  if (!encoding) return parseJson(text);
  const refusal = (path: string, why: string) => (): never => {
    const advice = "Have the step return the data that the handler needs.";
    throw new PermanentError(
      `The step ${quote(name)} did not store ${path}, because it ${why}. ${advice}`,
    );
  };
  const [value, , lacking] = decodeEnvelope(text, (path, why) => untouchable(refusal(path, why)));
  for (const [holder, path, names] of lacking) {
    for (const key of names) {
      // `await` reads `then`, and JSON reads `toJSON`, from every object.
      if (key === "then" || key === "toJSON") continue;
      const get = refusal(pathTo(path, holder, key), "is a method, a getter or hidden");
      Object.defineProperty(holder, SYMBOLS.get(key) ?? key, { get, configurable: true });
    }
  }
  return value;
}

/** An object that calls `refuse` at any use but being awaited. */
export function untouchable(refuse: () => never): object {
  const get = (_target: object, key: PropertyKey): undefined =>
    key === "then" ? undefined : refuse();
  // `console.log` shows the target, so its name says what this is.
  return new Proxy(function notStored() {}, {
    get,
    set: refuse,
    has: refuse,
    ownKeys: refuse,
    apply: refuse,
  });
}

/** A step's value as JSON, for people to read. */
export function viewValue({ text, encoding }: EncodedValue): unknown {
  if (text === undefined) return undefined;
  if (!encoding) return parseJson(text);
  const seen = new Set<object>();
  const view = (value: unknown): unknown => {
    if (typeof value === "number" && !Number.isFinite(value)) return String(value);
    if (typeof value !== "object" || value === null) return value;
    if ("byteLength" in value && tagOf(value) !== "Object")
      return `(${Number(value.byteLength)} bytes)`;
    if (value instanceof Date) return value.toJSON();
    if (KEPT_WHOLE.test(tagOf(value)) || value instanceof Error) return (value as Error).toString();
    if (seen.has(value)) return "(shown above)";
    seen.add(value);
    if (Symbol.iterator in value) return Array.from(value as Iterable<unknown>, view);
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, view(item)]));
  };
  return view(decodeEnvelope(text, (_path, why) => `(not stored: it ${why})`)[0]);
}
