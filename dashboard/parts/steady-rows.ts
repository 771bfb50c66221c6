/** Keeps a table's rows in their places while the operator works in any table of the page. */
import { useRef } from "preact/hooks";
import { route } from "../router.js";
import { ticks } from "../store.js";

export interface Shown<Row> {
  key: string;
  row: Row;
  /** The row has left the list, and is shown only to hold its place. */
  isGone: boolean;
}

const IN_USE = "table:hover, table:focus-within, dialog[open]";
const SPARE_ROWS = 10;

/** New rows join at the end, but not without limit. A change of view starts afresh. */
export function useSteadyRows<Row>(rows: Row[], keyOf: (row: Row) => string): Shown<Row>[] {
  // Each tick lets the rows settle, if the operator has left them.
  ticks.use();
  const view = route.use();
  const last = useRef({ view, shown: [] as Shown<Row>[] });
  const latest = new Map(rows.map((row) => [keyOf(row), row]));
  const isHeld = last.current.view === view && document.querySelector(IN_USE);
  const held = (isHeld ? last.current.shown : []).map(({ key, row }) => {
    const now = latest.get(key);
    latest.delete(key);
    return { key, row: now ?? row, isGone: now === undefined };
  });
  const added = [...latest].map(([key, row]) => ({ key, row, isGone: false }));
  const shown = [...held, ...added].slice(0, Math.max(held.length, 2 * rows.length + SPARE_ROWS));
  last.current = { view, shown };
  return shown;
}
