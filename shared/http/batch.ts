/** The body of a batch: a JSON array, or one item a line. Each `data` keeps its exact text. */
import { Refusal } from "../base/errors.js";
import { checkSyntax, checkSyntaxInTurns, parseJson, splitJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import { TURN_BYTES, yieldTurn } from "../base/manual-clock.js";
import { jsonPayload, strictText, type Payload } from "../base/payload.js";
import { digest, quote } from "../base/text.js";
import type { JobRequest } from "../enqueue/new-job.js";
import { tooManyJobs, type Batch } from "../enqueue/submit.js";
import type { Origins } from "./send-origin.js";

export interface BatchDefaults {
  /** Gives each item without a key one by its position, unless it is debounced. */
  key?: string;
  group?: string;
  priority?: string;
  tenant?: string;
  originAt?: Origins;
}

const FORM = "A batch is a JSON array of items, or one item a line.";

export async function parseBatch(body: Payload, defaults: BatchDefaults): Promise<Batch> {
  const text = strictText(body);
  const isArray = /^\s*\[/.test(text) && !/ndjson|jsonl/i.test(body.contentType);
  const sources: string[] = [];
  const lines: number[] = [];
  /** The long lines that are JSON. Checking one as it is used would block the worker. */
  const checked = new Set<number>();
  const add = (source: string): void => {
    if (sources.push(source) > MAX.batchJobs) throw tooManyJobs();
  };
  const itemAt = (position: number): JobRequest | Refusal => {
    try {
      return parseItem(
        sources[position] as string,
        position,
        defaults,
        isArray || checked.has(position),
      );
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const place = isArray ? "" : `Line ${lines[position]}: `;
      return new Refusal(error.code, place + error.message.replace("line 1, ", ""));
    }
  };
  if (isArray) {
    splitJson(text, add);
    await checkSyntaxInTurns(text);
  } else {
    let line = 0;
    let first: JobRequest | Refusal | undefined;
    for (const [source] of text.matchAll(/[^\r\n]*(?:\r\n?|\n)?/g)) {
      // A body can have millions of blank lines.
      if (++line % TURN_BYTES === 0) await yieldTurn();
      if (source.trim() === "") continue;
      add(source.trimEnd());
      if (source.length > TURN_BYTES && (await isJson(source))) checked.add(lines.length);
      lines.push(line);
      // Some lines of an indented document may look like items, but they are only parts of it.
      if (!first && isBrokenJson((first = itemAt(0))) && (await isJson(text))) {
        throw new Refusal("invalid_json", `${FORM} This is one value spread over several lines.`);
      }
    }
    if (isBrokenJson(first) && sources.every((_, i) => itemAt(i) instanceof Refusal)) {
      throw new Refusal("invalid_json", `${FORM} ${first.message}`);
    }
  }
  if (sources.length === 0) throw new Refusal("empty_payload", "The batch has no items.");
  return {
    length: sources.length,
    slice: (start, end) => sources.slice(start, end).map((_, i) => itemAt(start + i)),
  };
}

function isBrokenJson(item: JobRequest | Refusal | undefined): item is Refusal {
  return item instanceof Refusal && item.code === "invalid_json";
}

async function isJson(text: string): Promise<boolean> {
  try {
    splitJson(text, () => {});
    await checkSyntaxInTurns(text);
    return true;
  } catch {
    return false;
  }
}

const MOST_FIELDS = 20;

/** `null` is how many serialisers write an option that was left out. */
function withoutNulls(value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).filter(([, part]) => part !== null));
}

function parseItem(
  source: string,
  position: number,
  defaults: BatchDefaults,
  isChecked: boolean,
): JobRequest {
  const options: [name: string, source: string][] = [];
  let data: string | undefined;
  splitJson(source, (value, name) => {
    if (name === "data") data = value;
    else if (value !== "null" && options.length < MOST_FIELDS) options.push([name, value]);
  });
  if (!isChecked) checkSyntax(source);
  const fields = options.map(([name, value]) => {
    if (value.length > MAX.headerBytes && /^[[{]/.test(value)) {
      throw new Refusal("invalid_request", `${quote(name)} is too large to be an option.`);
    }
    return [name, withoutNulls(parseJson(value))] as const;
  });
  if (data === undefined) {
    throw new Refusal("invalid_request", 'An item is an object with its payload in "data".');
  }
  const { key, group, priority, tenant } = defaults;
  const prefix = key !== undefined && key.length > MAX.keyCharacters - 8 ? digest(key) : key;
  const own = Object.fromEntries(fields);
  const positional = prefix && !own.debounce ? `${prefix}:${position}` : undefined;
  return {
    payload: jsonPayload(data),
    options: { key: positional, group, priority, tenant, ...own },
    origin: defaults.originAt?.(position),
  };
}
