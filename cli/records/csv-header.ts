// Nothing in a table marks its header. So the first row names the columns only if the user says so,
// or if it differs from the rows below as names differ from values. Otherwise nothing is sent.
import type { Row } from "./csv-rows.js";
import { InputError } from "./record.js";

/** How people and programs write that there is no value. */
const MISSING = /^(#?n\/?a|nan|null|nil|none|unknown|tb[acd]|\\N|[-–—=:+?.]*)$/i;

/** Numbers, dates, codes, addresses and booleans: cells that are not plain words. */
const VALUE = /\d|.@|:\/\/|^(true|false)$/i;

/** Numbers, codes in capitals or hex, dates, addresses and booleans: cells that no name resembles. */
const SURE_VALUE =
  /^(?=.*\d)(\P{Ll}+|[\da-f-]+|[\d ,./-]*\p{L}{3,9}[\d ,./:-]+\d{4}\P{Ll}*)$|.@|:\/\/|^([Tt]rue|[Ff]alse|TRUE|FALSE)$/u;

const ADDRESS = /.@|:\/\//;

const CAPITAL = /^\p{Lu}/u;

/** `#1` and `#ff0000` are values, but `# note` and `#Note: text` start comments. */
export const isComment = ({ cells: [first = ""] }: Row): boolean => /^#[^\d\s]*\s/.test(first);

/** Stops unless `header` names the columns of `rows`. `known` holds names that the user gave. */
export function checkIsHeader(header: Row, rows: Row[], known: string[]): void {
  const [next, ...rest] = rows;
  if (!next) return;
  const { line, cells: names } = header;
  const later = findHeader(rows);
  const stop = (cause: string): never => {
    const advice = later
      ? `If line ${later.line} holds the column names, pass --header-line ${later.line}. ` +
        `If line ${line} does, pass ${optionsFor(header, rows)}`
      : `If it holds the column names, pass ${optionsFor(header, rows)}. If another line does, ` +
        "name it with --header-line N. If none does, pass --columns a,b,c";
    throw new InputError(`${cause}. ${advice}`);
  };

  if (isComment(header)) stop(`line ${line} looks like a comment`);
  const gap = usualGap(names, rows);
  if (gap) {
    stop(
      `line ${line} does not look like the header: it has ${gap}` +
        (names.length === 1 && !later ? ". If there is one column, name another --delimiter" : ""),
    );
  }
  if (next.cells[0] && isSecondHeader(next, rest)) {
    stop(`lines ${line} and ${next.line} both look like column names`);
  }
  if (names.some((name) => known.includes(name)) || looksLikeNames(header, rows)) return;
  if (later) stop(`line ${line} does not look like the header`);
  throw new InputError(
    `line ${line} could be column names or data. If it holds the column ` +
      `names, pass ${optionsFor(header, rows)}. If it is data, name the columns with --columns a,b,c`,
  );
}

/** Stops if the header that the user named would have most rows refused. */
export function checkNamesSuffice(header: Row, rows: Row[]): void {
  const gap = usualGap(header.cells, rows);
  if (!gap) return;
  throw new InputError(`line ${header.line} has ${gap}. Pass ${optionsFor(header, rows)}`);
}

/** Describes a column with no name, if most rows fill one. */
function usualGap(names: string[], rows: Row[]): string | undefined {
  const overfull = rows.filter((row) => unnamedCell(names, row) >= 0);
  const [example] = overfull;
  if (!example || overfull.length < rows.length / 2 + (names.length > 1 ? 0.5 : 0))
    return undefined;
  return `no name for column ${unnamedCell(names, example) + 1}, which line ${example.line} fills`;
}

/** The options that take `header` for the names of `rows`, and make up any name that it lacks or repeats. */
export function optionsFor({ line, cells }: Row, rows: Row[]): string {
  const filled = Math.max(0, ...rows.map((row) => row.cells.findLastIndex(Boolean) + 1));
  const width = Math.min(filled, median(rows.map((row) => row.cells.length)));
  const given = Array.from({ length: Math.max(cells.length, width) }, (_, i) => cells[i] ?? "");
  const isWrong = (name: string, column: number): boolean =>
    name ? given.indexOf(name) < column : column > 0 && rows.some((row) => row.cells[column]);
  if (!given.some(isWrong)) return `--header-line ${line}`;
  const names = new Set<string>();
  for (const [column, cell] of given.entries()) {
    // What is left has no meaning to `--columns`, or to any shell within double quotes.
    let name = cell.replace(/[^\p{L}\p{M}\p{N} #'()*+./:?@[\]-]/gu, "_") || `column${column + 1}`;
    while (names.has(name)) name += `_${column + 1}`;
    names.add(name);
  }
  return `--header-line ${line} --columns "${[...names].join()}"`;
}

const median = (sizes: number[]): number =>
  [...sizes].sort((a, b) => a - b)[sizes.length >> 1] ?? 0;

/** Stops if a table that is said to have no header seems to have one. */
export function checkHasNoHeader(names: string[], rows: Row[]): void {
  const repeatsName = (cell: string, column: number): boolean =>
    cell !== "" && cell.trim().toLowerCase() === names[column]?.toLowerCase();
  const header = rows[0]?.cells.some(repeatsName) ? rows[0] : findHeader(rows);
  if (!header) return;
  throw new InputError(
    `line ${header.line} looks like column names. To replace them with --columns, add ` +
      `--header-line ${header.line}. If the line is data, add --all-rows`,
  );
}

/** Whether the row under a header holds more names, or units. This takes two rows to show. */
export function isSecondHeader(row: Row, below: Row[]): boolean {
  return (
    below.length >= 2 && !row.cells.some((cell) => VALUE.test(cell)) && looksLikeNames(row, below)
  );
}

/**
 * The position of the first value that has no column name, or -1.
 * The first column may go unnamed: pandas and R write row labels so.
 */
export function unnamedCell(names: string[], { cells }: Row): number {
  return cells.findIndex((cell, column) => column > 0 && !names[column] && cell.trim());
}

/** The first row that is as full as most rows, if it looks like names. Titles are less full. */
function findHeader(rows: Row[]): Row | undefined {
  const sizes = rows.map(({ cells }) => cells.filter(Boolean).length);
  const usual = median(sizes);
  const [row, ...below] = rows.slice(sizes.findIndex((size) => size >= usual));
  return row && looksLikeNames(row, below) ? row : undefined;
}

/**
 * Whether `row` has a word over a column of values, or is in lower case over a column in capitals,
 * and none of its cells is a number or has the form of a value below it.
 */
function looksLikeNames(row: Row, rows: Row[]): boolean {
  const columns = row.cells
    .map((cell, column) => ({
      name: cell.trim(),
      below: rows.map(({ cells }) => cells[column]?.trim() ?? "").filter((c) => !MISSING.test(c)),
    }))
    .filter(({ name }) => !MISSING.test(name));
  const isData = ({ name, below }: (typeof columns)[number]): boolean =>
    VALUE.test(name) &&
    (!/\p{L}/u.test(name) || ADDRESS.test(name) || below.map(form).includes(form(name)));
  const standsOut = (trait: RegExp): boolean =>
    columns.some(
      ({ name, below }) =>
        !trait.test(name) && below.filter((cell) => trait.test(cell)).length > below.length * 0.7,
    );
  const lowerCase = !columns.some(({ name }) => CAPITAL.test(name));
  return !columns.some(isData) && (standsOut(SURE_VALUE) || (lowerCase && standsOut(CAPITAL)));
}

/** `03 Mar 2031` and `17 June 2030` have the same form. */
const form = (cell: string): string => cell.replace(/\p{L}+/gu, "a").replace(/\d+/g, "0");
