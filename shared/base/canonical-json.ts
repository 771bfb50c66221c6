/**
 * One spelling for all JSON texts that differ only in spacing, escapes or property order. Stored
 * fingerprints are hashes of it, so it must never change: no spaces, numbers as they were written,
 * strings as `JSON.stringify` writes them, and properties in a stable sort by UTF-16 code units.
 */
import type { JsonReader } from "./json.js";
import { TURN_BYTES, yieldTurn } from "./manual-clock.js";

/** An object or array whose closing bracket is still to come. */
interface Open {
  /** An array's items, or an object's latest key until its colon. */
  items: string[];
  /** Earlier items with their commas, since millions of short strings would fill the memory. */
  joined: string;
  key?: string;
  /** An object's properties by key. Those of a repeated key stay in their order. */
  properties?: Map<string, string>;
}

/**
 * Takes a reader that is at its start. The text must be well-formed Unicode, as all that a decoder
 * gives is. This takes over a second for the largest payloads, so it lets the event loop turn.
 */
export async function canonicalJson(reader: JsonReader): Promise<string> {
  const parents: Open[] = [];
  let open: Open = { items: [], joined: "" };
  let written = 0;
  for (let token; (token = reader.next());) {
    if (token === "{" || token === "[") {
      parents.push(open);
      open = { items: [], joined: "" };
    } else if (token === ":") open.key = reader.decode(open.items.pop() ?? "");
    else {
      let value = reader.source;
      if (token === "}" || token === "]") {
        value = token === "]" ? `[${open.joined}${open.items.join()}]` : objectText(open);
        open = parents.pop() as Open;
      } else if (value.includes("\\")) value = JSON.stringify(reader.decode(value));
      add(open, value);
      if ((written += value.length) < TURN_BYTES) continue;
      written = 0;
      await yieldTurn();
    }
  }
  return open.items.join();
}

function add(open: Open, value: string): void {
  const { key, items } = open;
  if (items.length === 4096) open.joined += `${items.splice(0).join()},`;
  if (key === undefined) return void items.push(value);
  const properties = (open.properties ??= new Map<string, string>());
  const earlier = properties.get(key) ?? "";
  const property = `${earlier ? "," : ""}${JSON.stringify(key)}:${value}`;
  properties.set(key, earlier + property);
  open.key = undefined;
}

function objectText({ properties }: Open): string {
  if (!properties) return "{}";
  const keys = [...properties.keys()].sort();
  return `{${keys.map((key) => properties.get(key)).join()}}`;
}
