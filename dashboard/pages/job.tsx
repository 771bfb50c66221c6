import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { JobDetail, QueueStatus } from "../../shared/model/api.js";
import { stringifyJson } from "../../shared/base/bigint-json.js";
import { fullTime, PRIORITY_NAMES, shortId, size, STATE_NAMES } from "../format.js";
import { askToCancel, askToRerun, changeJobs } from "../job-actions.js";
import { askToEraseJob } from "../label-actions.js";
import { Card, Empty, Facts, Heading, Loaded, StateBadge } from "../parts/basics.js";
import { Value } from "../parts/code.js";
import { Remedies } from "../parts/remedies.js";
import { ASIDE, pollInterval, useRead } from "../queries.js";
import { go, jobLink, link, searchLink } from "../router.js";
import { Banners } from "./job/banners.js";
import { ChildList } from "./job/children.js";
import { EditPayload } from "./job/edit-payload.js";
import { download, Payload } from "./job/payload.js";
import { SendEvent } from "./job/send-event.js";
import { Timeline } from "./job/timeline.js";

/** One job costs a single read, so it is followed closely while it moves. */
const MOVING_MS = 2000;

function intervalFor(job: JobDetail | undefined): number | false {
  if (job?.state === "done" || job?.state === "cancelled") return false;
  const dueSoon = job?.runAt && Math.abs(Date.parse(job.runAt) - Date.now()) < 60_000;
  return job?.state === "running" || dueSoon ? MOVING_MS : pollInterval();
}

export function JobPage({ queue, id }: { queue: string; id: string }): VNode {
  const query = useRead<JobDetail>(["queues", queue, "jobs", id], undefined, {
    refetchInterval: ({ state }) => intervalFor(state.data),
  });
  const job = query.data;
  const state = job?.state;
  // Only the queue's kind is needed, and its counts are costly, so this is not polled.
  const kind = useRead<QueueStatus>(["queues", queue], undefined, {
    staleTime: Infinity,
    refetchInterval: false,
    meta: ASIDE,
  }).data?.kind;
  const retired = kind === "retired";
  const isPastWaits = job?.undoing || job?.reason === "undo_failed";
  const takesEvents =
    job?.waitingFor ||
    ((state === "queued" || state === "dead") && kind === "code" && !isPastWaits);
  const isUnfinished = state === "queued" || state === "running";
  const isEditable = state === "dead" || (state === "queued" && !!job?.errors.length);
  const [dialog, setDialog] = useState<"event" | "payload" | undefined>(undefined);
  const close = (): void => setDialog(undefined);
  const trail: [string, string][] = [
    ["Queues", link()],
    [queue, link("queues", queue)],
  ];
  if (state) trail.push([STATE_NAMES[state], link("queues", queue, state)]);
  return (
    <>
      <Heading
        title={`Job ${shortId(id)}`}
        trail={trail}
        badge={state && <StateBadge state={state} />}
      >
        {takesEvents && <button onClick={() => setDialog("event")}>Send event</button>}
        {job && !isUnfinished && !retired && <button onClick={() => askToRerun(job)}>Rerun</button>}
        {isEditable && <button onClick={() => setDialog("payload")}>Edit payload</button>}
        {job?.backingOff && !retired && (
          <button class="primary" onClick={() => void changeJobs("retry", queue, { ids: [id] })}>
            Retry now
          </button>
        )}
        {state === "dead" && (
          <Remedies
            queue={queue}
            retired={retired}
            selection={{ ids: [id], diedBefore: job?.finishedAt }}
            what="this job"
            job={job}
            afterDiscard={() => go(link("queues", queue, "dead"))}
          />
        )}
        {job && isUnfinished && job.undoing !== "cancelled" && (
          <button class="danger" onClick={() => askToCancel(job)}>
            Cancel job
          </button>
        )}
        {job && !isUnfinished && (
          <button
            class="danger"
            onClick={() => askToEraseJob(job, () => go(link("queues", queue, job.state)))}
          >
            Erase
          </button>
        )}
      </Heading>
      {job && <Banners job={job} retired={retired} />}
      <Loaded query={query}>{(loaded) => <Body job={loaded} />}</Loaded>
      {dialog === "event" && job && <SendEvent job={job} close={close} />}
      {dialog === "payload" && job && <EditPayload job={job} close={close} />}
    </>
  );
}

function Body({ job }: { job: JobDetail }): VNode {
  const { queue, id, group, tenant, rerunOf, parent, headers = {} } = job;
  const saveResult = (): void => download(stringifyJson(job.result), `${id}-result.json`);
  return (
    <div class="columns">
      <div class="stack">
        <Card title="Details">
          <Facts
            facts={[
              ["Id", <code>{id}</code>],
              [
                "Parent",
                parent && (
                  <a href={jobLink(parent)}>
                    Job {shortId(parent.id)} in {parent.queue}
                  </a>
                ),
              ],
              [
                "Rerun of",
                rerunOf && <a href={jobLink({ queue, id: rerunOf })}>Job {shortId(rerunOf)}</a>,
              ],
              ["Tenant", tenant && <a href={searchLink(queue, { tenant })}>{tenant}</a>],
              ["Key", job.key],
              ["Order key", job.orderKey],
              ["Debounce key", job.debounceKey],
              ["Group", group && <a href={searchLink(queue, { group })}>{group}</a>],
              ["Priority", PRIORITY_NAMES[job.priority]],
              ["Routing key", job.routingKey || undefined],
              ["Attempts", job.attempt],
              ["Version", job.version !== 1 && job.version],
              ["Expires", job.expiresAt && fullTime(job.expiresAt)],
              ["Payload", `${job.contentType}, ${size(job.payloadBytes)}`],
            ]}
          />
        </Card>
        {job.children?.[0] && <ChildList job={job} />}
        <Timeline job={job} />
      </div>
      <div class="stack">
        <Payload job={job} />
        {job.result !== undefined && (
          <Card
            title="Result"
            tools={
              <button aria-label="Download result" onClick={saveResult}>
                Download
              </button>
            }
          >
            <Value value={job.result} label="Result" />
          </Card>
        )}
        {job.resultOmitted && (
          <Card title="Result">
            <Empty title="Not stored">{job.resultOmitted}</Empty>
          </Card>
        )}
        {job.progress !== undefined && (
          <Card title="Progress">
            <Value value={job.progress} label="Progress" />
          </Card>
        )}
        {Object.keys(headers).length > 0 && (
          <Card title="Headers">
            <Facts facts={Object.entries(headers)} />
          </Card>
        )}
      </div>
    </div>
  );
}
