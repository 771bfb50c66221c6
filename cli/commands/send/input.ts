import { createHash } from "node:crypto";
import { createReadStream, createWriteStream, rmSync } from "node:fs";
import { mkdtemp, stat } from "node:fs/promises";
import { constants, tmpdir } from "node:os";
import { extname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { batchLine, type BatchLine } from "../../../shared/client/batch.js";
import type { Priority } from "../../../shared/model/api.js";
import { readRecords, type ReadOptions } from "../../records/read.js";
import { InputError } from "../../records/record.js";
import { note, oneLine, type Progress } from "../output.js";
import { UsageError } from "../remote.js";
import { hasField, namedFields, readFields, type FieldOptions } from "./fields.js";

export interface InputOptions extends ReadOptions, FieldOptions {
  keyPrefix?: string;
  priority?: Priority;
  group?: string;
}

/** What a first reading of the whole input found. */
export interface Survey {
  records: number;
  /** The same for the same records, however the file was saved. */
  label: string;
}

/** Calls `use` with a path that can be read twice. A pipe is first copied to a temporary file. */
export async function withFile<T>(
  file: string | undefined,
  use: (path: string) => Promise<T>,
): Promise<T> {
  const path = file === "-" ? undefined : file;
  if (file === undefined && process.stdin.isTTY) {
    throw new UsageError("Name a file, or pipe records to standard input.");
  }
  try {
    const stats = path === undefined ? undefined : await stat(path);
    if (stats?.isDirectory()) throw new InputError("it is a folder");
    return await (path && stats?.isFile() ? use(path) : withCopy(path, use));
  } catch (error) {
    const { code, syscall, message } = error as NodeJS.ErrnoException;
    if (!(error instanceof InputError) && !syscall) throw error;
    const cause = code === "ENOENT" ? "there is no such file" : message;
    throw new UsageError(`${path ?? "Standard input"}: ${cause}.`);
  }
}

async function withCopy<T>(
  path: string | undefined,
  use: (path: string) => Promise<T>,
): Promise<T> {
  const folder = await mkdtemp(join(tmpdir(), "quayside-"));
  const remove = (): void => rmSync(folder, { recursive: true, force: true });
  // Ending by a signal would skip the exit handler, and leave the records on disk.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.once(signal, () => process.exit(128 + constants.signals[signal]));
  }
  process.once("exit", remove);
  const copy = join(folder, `input${extname(path ?? "")}`);
  await pipeline(path ? createReadStream(path) : process.stdin, createWriteStream(copy));
  return use(copy);
}

/** Reads everything once before anything is sent, so that a broken file sends nothing. */
export async function survey(
  path: string,
  options: InputOptions,
  progress: Progress,
): Promise<Survey> {
  const { keyField, keyPrefix, tenantField } = options;
  // Keys belong to their tenant, so other tenants make other jobs, which need a group of their own.
  const keyedBy = [keyField, keyPrefix, ...(tenantField ? [tenantField] : [])];
  const hash = createHash("sha256").update(JSON.stringify(keyedBy));
  const fields = namedFields(options);
  const knownNames = fields.map(({ name }) => name);
  const unseen = new Set(fields);
  const explain = (text: string): void => note(oneLine(text));
  let records = 0;
  let first: string | undefined;
  for await (const record of readRecords(path, { ...options, knownNames, explain })) {
    progress(++records);
    // Withheld rows count too, or a second run with --all-rows would send every other row again.
    hash.update(`${"json" in record ? record.json : (record.withheld ?? "")}\n`);
    if (!("json" in record)) continue;
    first ??= record.json;
    for (const field of unseen) if (hasField(record.json, field)) unseen.delete(field);
  }
  if (records === 0)
    throw new InputError("there are no records (a table's first line is its header)");
  const [missing] = unseen;
  if (missing !== undefined && first !== undefined) {
    const names = first.startsWith("{") ? Object.keys(JSON.parse(first) as object).join(", ") : "";
    const hint = names && `. The first record's fields are: ${oneLine(names)}`;
    throw new InputError(`no record has a value for "${missing.name}"${hint}`);
  }
  return { records, label: `import-${hash.digest("hex").slice(0, 16)}` };
}

/** Where a record is: the line that it starts on, and its number. Both count from 1. */
export interface Place {
  line: number;
  record: number;
}

/** A record ready for a batch. */
export interface Item extends BatchLine {
  place: Place;
}

/** The records as batch items. Those that cannot be sent go to `refuse`. */
export async function* items(
  path: string,
  options: InputOptions,
  label: string,
  refuse: (place: Place, detail: string) => void,
): AsyncGenerator<Item> {
  const { keyField, priority, group = label } = options;
  const keyPrefix = options.keyPrefix ?? (keyField ? "" : `${label}:`);
  const fields = namedFields(options);
  const knownNames = fields.map(({ name }) => name);
  let position = 0;
  for await (const record of readRecords(path, { ...options, knownNames })) {
    const place = { line: record.line, record: ++position };
    if ("problem" in record) {
      refuse(place, record.problem);
      continue;
    }
    const own = readFields(record.json, fields);
    if ("problem" in own) refuse(place, own.problem);
    else {
      const key = keyPrefix + (own.key ?? position);
      yield { place, ...batchLine(record.json, { priority, group, ...own, key }) };
    }
  }
}
