import { extname } from "node:path";
import { readCsv, type CsvOptions } from "./csv.js";
import { readJson } from "./json.js";
import { parseLine, readNdjson } from "./ndjson.js";
import { FORMATS, InputError, type Format, type SourceRecord } from "./record.js";
import { LINE_BREAK, readText } from "./text.js";

export interface ReadOptions extends CsvOptions {
  /** Default: from the extension, or from the content when the extension says nothing. */
  format?: Format;
  encoding?: string;
}

/** Streams the records of a file. Throws `InputError` when the file as a whole is unreadable. */
export async function* readRecords(
  path: string,
  options: ReadOptions = {},
): AsyncGenerator<SourceRecord> {
  const open = (): AsyncIterable<string> => readText(path, options.encoding);
  const format = await formatOf(path, options);
  if (format === "json") yield* readJson(open());
  else if (format === "ndjson") yield* readNdjson(open());
  else yield* readCsv(open, format === "tsv" ? "\t" : ",", options);
}

export async function formatOf(path: string, options: ReadOptions): Promise<Format> {
  if (options.format) return options.format;
  const extension = extname(path).toLowerCase();
  const named = FORMATS.find((format) => `.${format}` === extension.replace(".jsonl", ".ndjson"));
  if (named && named !== "ndjson") return named;
  if (!named && extension !== "" && extension !== ".txt") {
    throw new InputError(
      `${extension} files cannot be read. Save it as .csv, .tsv, .json or .ndjson, ` +
        "or pass --format if it holds one of these",
    );
  }

  let head = "";
  for await (head of readText(path, options.encoding)) break;
  const [first = "", second] = head
    .split(LINE_BREAK)
    .map((line) => line.trim())
    .filter((line) => line && !line.startsWith("//"));
  if (!named && !/^[[{]/.test(first)) return "csv";
  // Indented JSON is often saved under the name of the line-by-line kind.
  if (/^[[{]$/.test(first)) return "json";
  const whole = "json" in parseLine(1, first);
  if (first.startsWith("[") && (!whole || !second)) {
    if (!named || second) return "json";
    throw new InputError(
      "it holds one array. Pass --format json for a job per element, or --format ndjson for one job",
    );
  }
  return named ?? (whole ? "ndjson" : "json");
}
