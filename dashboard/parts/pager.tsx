import type { VNode } from "preact";
import { route, setParams } from "../router.js";

interface Pages {
  /** That of the page shown. */
  cursor: string | undefined;
  /** The buttons that turn the pages, if there is more than one. */
  pagerTo: (next: string | undefined) => VNode | undefined;
}

/** The parameter holds the cursor of each page after the first, up to the one shown. */
export function usePages(param = "page"): Pages {
  const cursors = route.use().params.getAll(param);
  const turnTo = (list: string[]): void => setParams({ [param]: list });
  const pagerTo: Pages["pagerTo"] = (next) =>
    next || cursors.length > 0 ? (
      <>
        <span class="muted">Page {cursors.length + 1}</span>
        <button
          data-repeats
          aria-disabled={cursors.length === 0}
          onClick={() => turnTo(cursors.slice(0, -1))}
        >
          Previous
        </button>
        <button
          data-repeats
          aria-disabled={!next}
          onClick={() => next && turnTo([...cursors, next])}
        >
          Next
        </button>
      </>
    ) : undefined;
  return { cursor: cursors.at(-1), pagerTo };
}
