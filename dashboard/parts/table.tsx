import type { ComponentChildren, VNode } from "preact";
import { number } from "../format.js";
import { setParams, useParam } from "../router.js";
import { useSteadyRows } from "./steady-rows.js";

export interface Column<Row> {
  title: string;
  /** `main` and `text` take a whole line on a phone, where each row becomes a block. */
  kind?: "main" | "text" | "number" | "trend" | "actions";
  /** `isGone` for a row that has left the list. */
  cell: (row: Row, isGone: boolean) => ComponentChildren;
  /** The column is shown only if this holds for some row. */
  when?: (row: Row) => unknown;
  /** Lets the operator sort by it. Text starts with A, and numbers with the largest. */
  sortBy?: (row: Row) => string | number;
}

interface TableProps<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  keyOf: (row: Row) => string;
  /** Shown in place of a table with no rows. */
  empty?: VNode;
  /** How many rows are shown until the operator asks for all. */
  most?: number;
}

function compare(a: string | number, b: string | number): number {
  return typeof a === "string" ? a.localeCompare(String(b)) : Number(b) - a;
}

export function Table<Row>(props: TableProps<Row>): VNode | null {
  const { label, keyOf, empty = null, most = Infinity } = props;
  const sort = useParam("sort");
  const isReversed = useParam("reverse") !== "";
  const isWhole = useParam("all") === label;
  const sortBy = props.columns.find(({ title }) => title === sort)?.sortBy;
  const sorted = sortBy
    ? props.rows.toSorted((a, b) => compare(sortBy(a), sortBy(b)) * (isReversed ? -1 : 1))
    : props.rows;
  const shown = useSteadyRows(isWhole ? sorted : sorted.slice(0, most), keyOf);
  if (shown.length === 0) return empty;
  const columns = props.columns.filter(({ when }) => !when || shown.some(({ row }) => when(row)));

  function header({ title, kind, sortBy }: Column<Row>): VNode {
    const isSorted = sortBy && title === sort;
    const isAscending = (kind === "main") !== isReversed;
    const direction = isSorted ? (isAscending ? "ascending" : "descending") : undefined;
    const choose = (): void =>
      setParams({ sort: title, reverse: isSorted && !isReversed ? "1" : "" });
    return (
      <th key={title} scope="col" class={kind} aria-sort={direction}>
        {sortBy ? (
          <button data-repeats onClick={choose}>
            {title}
          </button>
        ) : (
          <span class={kind === "actions" ? "unseen" : undefined}>{title}</span>
        )}
      </th>
    );
  }
  return (
    <>
      <table aria-label={label}>
        <thead>
          <tr>{columns.map(header)}</tr>
        </thead>
        <tbody>
          {shown.map(({ key, row, isGone }) => (
            <tr key={key} class={isGone ? "gone" : undefined}>
              {columns.map(({ title, kind, cell }) => (
                <td key={title} class={kind} data-title={title}>
                  {cell(row, isGone)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {sorted.length > most && (
        <p class="note">
          <button onClick={() => setParams({ all: isWhole ? "" : label })}>
            {isWhole ? "Show fewer" : `Show all ${number(sorted.length)}`}
          </button>
        </p>
      )}
    </>
  );
}
