import type { VNode } from "preact";

interface PagerProps {
  /** The cursor of each page after the first, up to the one shown. */
  cursors: string[];
  setCursors: (cursors: string[]) => void;
  next: string | undefined;
}

/** The buttons that turn a list's pages, if it has more than one. */
export function pagerOf({ cursors, setCursors, next }: PagerProps): VNode | undefined {
  if (!next && cursors.length === 0) return undefined;
  return (
    <>
      <span class="muted">Page {cursors.length + 1}</span>
      <button aria-disabled={cursors.length === 0} onClick={() => setCursors(cursors.slice(0, -1))}>
        Previous
      </button>
      <button aria-disabled={!next} onClick={() => next && setCursors([...cursors, next])}>
        Next
      </button>
    </>
  );
}
