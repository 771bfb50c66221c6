import type { VNode } from "preact";
import { stateOfRerun, wayOn, WHY_STUCK } from "../../../shared/client/operator-words.js";
import {
  AFTER_UNDO,
  undosOf,
  undoStateOf,
  WHY_NOT_UNDONE,
} from "../../../shared/client/undo-words.js";
import type { JobDetail, Reason } from "../../../shared/model/api.js";
import { number, shortId } from "../../format.js";
import { Banner } from "../../parts/basics.js";
import { Wait } from "../../parts/wait.js";
import { jobLink, link } from "../../router.js";
import { WaysOn } from "./ways-on.js";

const REASONS: Record<Reason, string> = {
  exhausted: "It used all its attempts. Mend the cause, then redrive it.",
  permanent: "It failed with an error marked as permanent, so it was not retried.",
  interrupted: "Its worker stopped too many times while running it.",
  invalid: "Its payload is malformed or fails the queue's schema.",
  poisoned: "Its message was found on a poison queue.",
  diverged: WHY_STUCK.acceptChanges,
  expired: "It was cancelled because it had not started in time.",
  undo_failed: WHY_NOT_UNDONE,
};

/** The app counts the jobs behind another only this far. */
const MOST_BEHIND = 10_000;

/** Why a job is where it is, and what it holds up. */
export function Banners({ job, retired }: { job: JobDetail; retired: boolean }): VNode {
  const { queue, state, reason, heldBy, parent, rerunAs, jobsBehind = 0 } = job;
  const isStuck = heldBy && ["retired", "order", "pause"].includes(heldBy.reason);
  const way = wayOn(job);
  const isUndone = state === "dead" && reason !== "undo_failed" && undosOf(job, "done").length > 0;
  const [next, ...later] = undosOf(job, "pending");
  return (
    <>
      {reason && (
        <Banner
          tone={state === "dead" ? "bad" : "warn"}
          // A job that has died anew gets a new dialog, since the old one showed another plan.
          tools={state === "dead" && !retired && <WaysOn key={job.finishedAt} job={job} />}
        >
          {state === "dead" && (
            <strong class={way ? "message" : "message clipped"}>
              {job.errors.at(-1)?.message}
            </strong>
          )}
          {way ? WHY_STUCK[way] : REASONS[reason]}
          {isUndone && ` ${AFTER_UNDO}`}
        </Banner>
      )}
      {rerunAs && (
        <Banner tone="plain">
          It has been rerun as{" "}
          <a href={jobLink({ queue, id: rerunAs.id })}>job {shortId(rerunAs.id)}</a>, which is{" "}
          {stateOfRerun(rerunAs)}.
        </Banner>
      )}
      {job.undoing && (
        <Banner tone="warn">
          It is {undoStateOf(job)}.{" "}
          {next && (
            <>
              The step <code>{next.name}</code> is next
              {later.length > 0 && `, and then ${number(later.length)} more`}.
            </>
          )}
        </Banner>
      )}
      {heldBy && (
        <Banner tone={isStuck ? "warn" : "plain"}>
          <Wait job={job} />.
        </Banner>
      )}
      {retired && state === "dead" && (
        <Banner tone="warn">
          This job cannot run until it is moved, because{" "}
          <a href={link("queues", queue)}>its queue</a> is retired.
        </Banner>
      )}
      {jobsBehind > 0 && (
        <Banner tone="warn">
          It holds up{" "}
          <a href={link("queues", queue, "queued")}>
            {number(jobsBehind)}
            {jobsBehind >= MOST_BEHIND && " or more"} later {jobsBehind === 1 ? "job" : "jobs"}
          </a>{" "}
          with the same order key.
        </Banner>
      )}
      {parent && job.parentWentOn && (
        <Banner tone="warn">
          <a href={jobLink(parent)}>Its parent</a> has already gone on without it, and will not get
          its result.
        </Banner>
      )}
    </>
  );
}
