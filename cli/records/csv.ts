import {
  checkHasNoHeader,
  checkIsHeader,
  checkNamesSuffice,
  isComment,
  isSecondHeader,
  optionsFor,
  unnamedCell,
} from "./csv-header.js";
import { readRows, sniffDelimiter, type Row } from "./csv-rows.js";
import { totalsFinder } from "./csv-totals.js";
import { InputError, type SourceRecord } from "./record.js";
import { LINE_BREAK } from "./text.js";

export interface CsvOptions {
  delimiter?: string;
  /** The line that holds the column names. Lines above it are skipped. */
  headerLine?: number;
  /** The column names. They replace those on `headerLine`; without it, the table has no header. */
  columns?: string[];
  /** Names that the user expects. A first row that holds one of them is the header. */
  knownNames?: string[];
  /** Is told how the first row was read, unless `headerLine` names it. */
  explain?: (text: string) => void;
  /** Whether to drop spaces around values that are not quoted. Default true. */
  trim?: boolean;
  /** Keeps rows that look like a header, a comment, units, totals or a ruled line. */
  allRows?: boolean;
}

/** How many rows under the header are compared with it. */
const SAMPLE_ROWS = 50;

/**
 * A record for each row: an object of strings, under the header's names.
 * `open` gives the text from its start, each time it is called.
 */
export async function* readCsv(
  open: () => AsyncIterable<string>,
  usualDelimiter: string,
  options: CsvOptions,
): AsyncGenerator<SourceRecord> {
  let firstLine = options.headerLine ?? 1;
  let sample = "";
  for await (const text of fromLine(open(), firstLine)) {
    sample += text;
    if (sample.length > 60_000) break;
  }
  const lines = sample.split(LINE_BREAK).filter((line) => line.trim());
  // Excel reads and writes a first line such as "sep=;".
  const declared = /^"?sep=(.)"?[\r\n]/i.exec(sample)?.[1];
  if (declared) firstLine++;
  const delimiter = options.delimiter ?? declared ?? sniffDelimiter(lines, usualDelimiter);
  const rows = (): AsyncGenerator<Row> =>
    readRows(fromLine(open(), firstLine), { delimiter, firstLine, trim: options.trim ?? true });

  const first: Row[] = [];
  for await (const row of rows()) if (first.push(row) > SAMPLE_ROWS) break;
  const { columns, headerLine, allRows } = options;
  // The header's line is known only if the user named it, and it is not blank.
  const named = first[0]?.line === headerLine;
  const header = named || !columns ? first.shift() : undefined;
  if (!header && !columns) return;
  const names = columnNames(columns ?? header?.cells ?? []);
  const headerNames = header ? columnNames(header.cells) : names;
  const repeatsHeader = ({ cells }: Row): boolean =>
    headerNames.every((name, column) => name === cells[column]?.trim());
  const data = first.filter((row) => !isComment(row) && !(header && repeatsHeader(row)));
  const [next, ...rest] = data;

  const ownHeader = header && !columns ? { ...header, cells: names } : undefined;
  if (ownHeader && named) checkNamesSuffice(ownHeader, data);
  if (ownHeader && !named) checkIsHeader(ownHeader, data, options.knownNames ?? []);
  if (!header && !allRows) checkHasNoHeader(names, data);
  checkNamesDiffer(names, ownHeader, data);
  if (header && !named) {
    options.explain?.(`Taking line ${header.line} for the column names: ${names.join(", ")}`);
  } else if (!header && next) {
    const remedy = `If it is a header, add --header-line ${next.line}.`;
    options.explain?.(`Taking line ${next.line} for data. ${remedy}`);
  }

  const unitsLine = header && next?.cells[0] === "" && isSecondHeader(next, rest) && next.line;
  const isTotals = totalsFinder();
  const otherThanData = (row: Row): string | undefined => {
    const cells = row.cells.map((cell) => cell.trim());
    if (repeatsHeader(row)) return "the header again";
    if (isComment(row)) return "a comment";
    if (cells.every((cell) => /^([-=:+]{2,})?$/.test(cell))) return "a ruled line";
    if (cells.length > 1 && cells.every((cell) => /^[-–—]?$/.test(cell))) return "an empty row";
    if (row.line === unitsLine) return "a row of units";
    return isTotals(cells) ? "a row of totals" : undefined;
  };

  for await (const row of rows()) {
    if (row.line === header?.line) continue;
    const record = toRecord(names, row);
    const kind = !allRows && otherThanData(row);
    if (kind && "json" in record) {
      const problem = `this looks like ${kind}; --all-rows sends it`;
      yield { line: row.line, problem, withheld: record.json };
    } else yield record;
  }
}

/** The text from line `first` on. */
async function* fromLine(chunks: AsyncIterable<string>, first: number): AsyncGenerator<string> {
  let toSkip = first - 1;
  let rest = "";
  for await (const chunk of chunks) {
    rest += chunk;
    while (toSkip > 0) {
      // A carriage return at the very end may be half of a line break.
      const lineBreak = /\r\n|\r(?!$)|\n/.exec(rest);
      rest = lineBreak ? rest.slice(lineBreak.index + lineBreak[0].length) : rest.slice(-1);
      if (!lineBreak) break;
      toSkip--;
    }
    if (toSkip > 0) continue;
    yield rest;
    rest = "";
  }
}

/** The cells up to the last that holds text. */
function columnNames(cells: string[]): string[] {
  const names = cells.map((cell) => cell.trim());
  if (names.some((name) => name.includes("\0"))) {
    throw new InputError("the text holds NUL characters. For UTF-16, pass --encoding utf-16le");
  }
  return names.slice(0, names.findLastIndex(Boolean) + 1);
}

/** There is no `header` if the names come from `--columns`. */
function checkNamesDiffer(names: string[], header: Row | undefined, rows: Row[]): void {
  const repeated = names.find((name, column) => name && names.indexOf(name) < column);
  if (!repeated) return;
  const cause = `two columns are named "${repeated}"`;
  throw new InputError(
    header
      ? `line ${header.line}: ${cause}. Replace the names with ${optionsFor(header, rows)}`
      : `--columns: ${cause}`,
  );
}

function toRecord(names: string[], row: Row): SourceRecord {
  const { line, cells } = row;
  const unnamed = unnamedCell(names, row);
  if (cells.length < names.length || unnamed >= names.length) {
    const found = `${cells.length} value${cells.length === 1 ? "" : "s"}`;
    const named = `${names.length} ${names.length === 1 ? "column is" : "columns are"} named`;
    return { line, problem: `${found}, but ${named}` };
  }
  if (unnamed >= 0)
    return {
      line,
      problem: `column ${unnamed + 1} has a value but no name; --columns gives it one`,
    };
  const fields = names.flatMap((name, column) =>
    name || (column === 0 && cells[0])
      ? `${JSON.stringify(name)}:${JSON.stringify(cells[column])}`
      : [],
  );
  return { line, json: `{${fields.join(",")}}` };
}
