import { useIsFetching } from "@tanstack/preact-query";
import type { VNode } from "preact";
import { exactTime } from "../format.js";
import { HEALTH_KEY, useHealthCheck, useReadAt, useStaleness } from "../freshness.js";
import { refresh } from "../queries.js";
import { tick } from "../store.js";

/** When the view was read, and the button that reads it again. */
export function Freshness(): VNode {
  useHealthCheck();
  const readAt = useReadAt();
  const isStale = useStaleness() !== undefined;
  const isBusy = useIsFetching({ predicate: ({ queryKey }) => queryKey[0] !== HEALTH_KEY[0] }) > 0;
  return (
    <>
      {readAt && (
        <span class={`read-at ${isStale ? "stale" : ""}`}>
          {isStale ? "Stale: read" : "Read"} at {exactTime(readAt)}
        </span>
      )}
      <button class="quiet refresh" data-busy={isBusy} onClick={() => void refresh().then(tick)}>
        Refresh
      </button>
    </>
  );
}
