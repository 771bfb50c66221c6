/**
 * One spelling for all JSON texts that differ only in spacing, escapes or property order. Stored
 * fingerprints are hashes of it, so it must never change: no spaces, numbers as they were written,
 * strings as `JSON.stringify` writes them, and properties in a stable sort by UTF-16 code units.
 */
import { JsonScanner, STORED_JSON } from "./json-scanner.js";
import type { Sliced } from "./slices.js";

/** The most pieces that are joined, and the most keys that are sorted, in one go. */
const RUN = 4096;

/** Texts with commas between. Short ones are joined, which saves memory; long ones are not copied. */
class List {
  #text = "";
  #pieces: string[] = [];

  add(piece: string): void {
    if (piece.length <= RUN) {
      if (this.#pieces.push(piece) === RUN) this.text();
    } else this.#text = this.text() ? `${this.#text},${piece}` : piece;
  }

  text(): string {
    if (this.#pieces.length === 0) return this.#text;
    const joined = this.#pieces.join();
    this.#pieces = [];
    return (this.#text = this.#text ? `${this.#text},${joined}` : joined);
  }
}

interface Properties {
  keys: string[];
  values: string[];
}

/** `text` must be well-formed Unicode, as all that a decoder gives is. */
export function* canonicalJson(text: string): Sliced<string> {
  const scanner = new JsonScanner(text, STORED_JSON);
  const parents: (List | Properties)[] = [];
  let open: List | Properties = new List();
  for (let token; (token = scanner.next()) !== "end";) {
    if (token === "{" || token === "[") {
      parents.push(open);
      open = token === "[" ? new List() : { keys: [], values: [] };
    } else if (token === "key") (open as Properties).keys.push(scanner.string);
    else {
      let value: string;
      if (token === "}" || token === "]") {
        value = open instanceof List ? `[${open.text()}]` : yield* objectText(open);
        open = parents.pop() as List | Properties;
      } else {
        const respell = token === "string" && scanner.escaped;
        value = respell ? JSON.stringify(scanner.string) : scanner.source;
      }
      if (open instanceof List) open.add(value);
      else open.values.push(value);
    }
    if (scanner.endsSlice()) yield;
  }
  return (open as List).text();
}

function* objectText({ keys, values }: Properties): Sliced<string> {
  const list = new List();
  let count = 0;
  for (const i of yield* sortedPositions(keys, 0, keys.length)) {
    list.add(`${JSON.stringify(keys[i])}:${values[i]}`);
    if (++count % (8 * RUN) === 0) yield;
  }
  return `{${list.text()}}`;
}

/** A stable merge sort, since the built-in sort takes seconds over a million keys. */
function* sortedPositions(
  keys: string[],
  from: number,
  to: number,
): Sliced<number[] | Uint32Array> {
  const isBefore = (a: number, b: number): boolean => (keys[a] as string) < (keys[b] as string);
  if (to - from <= 8 * RUN) {
    const positions: number[] = [];
    for (let i = from; i < to; i++) positions.push(i);
    return positions.sort((a, b) => (isBefore(a, b) ? -1 : isBefore(b, a) ? 1 : 0));
  }
  const middle = (from + to) >>> 1;
  const left = yield* sortedPositions(keys, from, middle);
  const right = yield* sortedPositions(keys, middle, to);
  const merged = new Uint32Array(to - from);
  for (let l = 0, r = 0; l + r < merged.length;) {
    if ((l + r) % (8 * RUN) === 0) yield;
    const takeRight =
      l === left.length || (r < right.length && isBefore(right[r] as number, left[l] as number));
    merged[l + r] = (takeRight ? right[r++] : left[l++]) as number;
  }
  return merged;
}
