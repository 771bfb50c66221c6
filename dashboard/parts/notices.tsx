/** How actions are going, and whether the page is stale. They float, so they move nothing. */
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { isOutage } from "../../shared/client/error.js";
import { dismiss, notices, type Notice } from "../actions.js";
import { useHealthyAt, useStaleness } from "../freshness.js";

const SUCCESS_MS = 10_000;
/** The cause of a failure is shown for at least this long, however soon the app is back. */
const RECOVERY_MS = 3000;

function Outcome({ notice }: { notice: Notice }): VNode {
  const { id, tone, text, cause, retry } = notice;
  useEffect(() => {
    if (tone !== "success") return;
    const timer = setTimeout(() => dismiss(id), SUCCESS_MS);
    return () => clearTimeout(timer);
  }, [notice]);
  const healthyAt = useHealthyAt();
  const isStale = useStaleness() !== undefined;
  const hasPassed =
    !isStale && cause && isOutage(cause.error) && healthyAt > cause.at + RECOVERY_MS;
  return (
    <div class={`notice ${tone}`} tabIndex={-1}>
      <p>
        {text} {hasPassed ? "The app answers now." : cause?.error.message}
      </p>
      {retry && <button onClick={retry}>Try again</button>}
      {tone !== "working" && (
        <button class="quiet" onClick={() => dismiss(id)}>
          Dismiss
        </button>
      )}
    </div>
  );
}

export function Notices(): VNode {
  const staleness = useStaleness();
  return (
    <div class="notices" role="status" aria-atomic="false">
      {notices.use().map((notice) => (
        <Outcome key={notice.id} notice={notice} />
      ))}
      {staleness && (
        <p class="notice stale">
          <span>
            <strong>What you see is stale.</strong> {staleness} This page keeps trying.
          </span>
        </p>
      )}
    </div>
  );
}
