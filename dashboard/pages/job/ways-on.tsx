/** The redrives of one job that change what it has stored. Each says first what would run again. */
import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { EFFECTS, kindOf, wayOn } from "../../../shared/client/operator-words.js";
import { outlineRedrive } from "../../../shared/client/outline.js";
import type { JobDetail, RedriveOptions, RedrivePlan } from "../../../shared/model/api.js";
import { redriveJob, WAY_NAMES } from "../../job-actions.js";
import { Dialog } from "../../parts/dialog.js";
import { Field } from "../../parts/form.js";
import { OutlineList } from "../../parts/outline.js";
import { ASIDE, useRead } from "../../queries.js";

type Way = keyof RedriveOptions;

/** The buttons for a dead letter. The one that it needs comes first. */
export function WaysOn({ job }: { job: JobDetail }): VNode | null {
  const [chosen, choose] = useState<Way | undefined>(undefined);
  const needed = wayOn(job);
  const hasFailed = Boolean(job.failedSteps?.length);
  const offered: Record<Way, boolean> = {
    acceptChanges: needed === "acceptChanges",
    retrySteps: hasFailed,
    from: hasFailed || job.steps.length > 0,
  };
  const ways = (Object.keys(offered) as Way[]).filter((way) => offered[way]);
  if (ways.length === 0 || job.reason === "undo_failed") return null;
  return (
    <div class="buttons">
      {ways.map((way) => (
        <button onClick={() => choose(way)}>{WAY_NAMES[way]}</button>
      ))}
      {chosen && <Redrive job={job} way={chosen} close={() => choose(undefined)} />}
    </div>
  );
}

function Redrive({ job, way, close }: { job: JobDetail; way: Way; close: () => void }): VNode {
  const { queue, id } = job;
  const [from, setFrom] = useState("");
  const options = way === "from" ? { from } : { [way]: true };
  const needsPlan = way !== "acceptChanges";
  const isChosen = way !== "from" || from !== "";
  const plan = useRead<RedrivePlan>(["queues", queue, "jobs", id, "redrive-plan"], options, {
    enabled: needsPlan && isChosen,
    refetchInterval: false,
    gcTime: 0,
    meta: ASIDE,
  });
  const isReady = !needsPlan || plan.data !== undefined;
  function proceed(): void {
    const selection = { ids: [id], diedBefore: job.finishedAt, ...options };
    close();
    void redriveJob(job, selection, true);
  }
  return (
    <Dialog title={WAY_NAMES[way]} close={close}>
      {way === "from" && <StepChoice job={job} choose={setFrom} />}
      {way === "acceptChanges" && <p class="quote">{job.errors.at(-1)?.message}</p>}
      <p>{EFFECTS[way]}</p>
      {needsPlan && (
        <div aria-live="polite">
          {plan.data ? (
            <OutlineList outline={outlineRedrive(plan.data)} />
          ) : plan.error ? (
            <p class="banner bad" role="alert">
              What would run again could not be read. {plan.error.message}
              <button onClick={plan.refetch}>Try again</button>
            </p>
          ) : (
            isChosen && <p class="muted loading">Loading…</p>
          )}
        </div>
      )}
      <div class="buttons">
        <button autofocus={way !== "from"} onClick={close}>
          Cancel
        </button>
        <button class="primary" aria-disabled={!isReady} onClick={() => isReady && proceed()}>
          Redrive
        </button>
      </div>
    </Dialog>
  );
}

function StepChoice({ job, choose }: { job: JobDetail; choose: (name: string) => void }): VNode {
  // There may be 10,000, so they are not drawn again at each choice.
  const options = useMemo(() => {
    const newestFirst = [...job.steps, ...(job.failedSteps ?? [])]
      .sort((a, b) => Date.parse(a.at) - Date.parse(b.at))
      .reverse();
    return [...new Map(newestFirst.map((step) => [step.name, step])).values()].map((step) => (
      <option value={step.name}>{step.wait ? `${step.name} (${kindOf(step)})` : step.name}</option>
    ));
  }, [job.steps, job.failedSteps]);
  return (
    <Field label="Step or wait" hint="The latest is first.">
      {(control) => (
        <select {...control} onChange={(event) => choose(event.currentTarget.value)}>
          <option value="">Choose…</option>
          {options}
        </select>
      )}
    </Field>
  );
}
