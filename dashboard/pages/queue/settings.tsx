import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { QueueStatus, Rate } from "../../../shared/model/api.js";
import { notice } from "../../actions.js";
import { hasCode, manage } from "../../api.js";
import { duration, KIND_NAMES, limitsOf, number } from "../../format.js";
import { Card, Facts } from "../../parts/basics.js";
import { Field, Form } from "../../parts/form.js";
import { readNow, refreshAfterAction } from "../../queries.js";
import { link } from "../../router.js";

export function Settings({ queue }: { queue: QueueStatus }): VNode {
  if (queue.kind === "retired") {
    return (
      <div class="columns">
        <Card title="Retention">
          <Retention queue={queue} />
        </Card>
      </div>
    );
  }
  const { deadLetterQueue, maxLength, autoDeleteAfterIdleSeconds: idle } = queue;
  return (
    <div class="columns">
      <Card title="Limits">
        <Limits queue={queue} />
      </Card>
      <Card title="Definition">
        <Facts
          facts={[
            ["Kind", KIND_NAMES[queue.kind]],
            ["Address", queue.url],
            ["Attempts", number(queue.attempts)],
            ["Timeout", queue.kind !== "pull" && duration(queue.timeoutSeconds)],
            ["Lease", duration(queue.leaseSeconds)],
            ["Retention", retentionOf(queue)],
            ["Maximum length", maxLength && number(maxLength)],
            [
              "Dead letter queue",
              deadLetterQueue && <a href={link("queues", deadLetterQueue)}>{deadLetterQueue}</a>,
            ],
            ["Deleted when idle for", idle && duration(idle)],
            ["Consumer", queue.exclusive && "Exclusive"],
          ]}
        />
      </Card>
    </div>
  );
}

function retentionOf({ retentionSeconds }: QueueStatus): string {
  return retentionSeconds === undefined ? "no limit" : duration(retentionSeconds);
}

interface Edit {
  /** The settings that the form shows. From the first keystroke on, polls do not change them. */
  queue: QueueStatus;
  begin: () => void;
  save: (json: object) => Promise<void>;
}

/** Saves a change only over the settings that the operator saw. `describe` tells of any others. */
function useEdit(latest: QueueStatus, what: string, describe: (now: QueueStatus) => string): Edit {
  const [held, hold] = useState<QueueStatus | undefined>(undefined);
  const queue = held ?? latest;
  const path = ["queues", queue.name];
  async function save(json: object): Promise<void> {
    try {
      await manage({ method: "PATCH", path, headers: { "if-match": queue.etag }, json });
    } catch (cause) {
      if (!hasCode(cause, "edit_conflict")) throw cause;
      const now = await readNow<QueueStatus>(path);
      hold(now);
      const text = `Not saved: the ${what} changed while you were editing, to ${describe(now)}.`;
      throw new Error(`${text} Save again to replace that.`, { cause });
    }
    notice.set({ tone: "success", text: `Saved the ${what}.` });
    await refreshAfterAction();
    hold(undefined);
  }
  return { queue, begin: () => hold(queue), save };
}

function Retention(props: { queue: QueueStatus }): VNode {
  const { queue, begin, save } = useEdit(props.queue, "retention", retentionOf);
  const submit = (field: (name: string) => string): Promise<void> =>
    save({ retentionSeconds: Math.round(Number(field("days")) * 86_400) });
  return (
    <Form verb="Save retention" submit={submit} onInput={begin}>
      <div class="fields">
        {" "}
        <Field label="Days to keep a finished job" hint={`Now: ${retentionOf(queue)}.`}>
          {(control) => (
            <input {...control} type="number" step="any" min={0} name="days" required />
          )}
        </Field>
      </div>
      <p class="muted">
        Done and cancelled jobs that are older are deleted for good. Unfinished jobs and dead
        letters stay.
      </p>
    </Form>
  );
}

function Limits(props: { queue: QueueStatus }): VNode {
  const describe = (now: QueueStatus): string => limitsOf(now).join(" and ") || "none";
  const { queue, begin, save } = useEdit(props.queue, "limits", describe);
  function submit(field: (name: string) => string): Promise<void> {
    const concurrency = Number(field("concurrency")) || null;
    const limit = Number(field("limit"));
    const rate: Rate | null = limit ? { limit, perSeconds: Number(field("perSeconds")) } : null;
    // An override outlasts deployments, so a limit that was left alone must not become one.
    const sameRate =
      rate?.limit === queue.rate?.limit && rate?.perSeconds === queue.rate?.perSeconds;
    return save({
      concurrency: concurrency === (queue.concurrency ?? null) ? undefined : concurrency,
      rate: sameRate ? undefined : rate,
    });
  }
  const whole = { type: "number", min: 1, placeholder: "No limit" } as const;
  return (
    <Form verb="Save limits" submit={submit} onInput={begin}>
      <Field label="Jobs at a time">
        {(control) => (
          <input {...control} {...whole} name="concurrency" defaultValue={queue.concurrency} />
        )}
      </Field>
      <div class="fields">
        <Field label="Rate: jobs started">
          {(control) => (
            <input {...control} {...whole} name="limit" defaultValue={queue.rate?.limit} />
          )}
        </Field>
        <Field label="Rate: period in seconds">
          {(control) => (
            <input
              {...control}
              type="number"
              step="any"
              min={0}
              name="perSeconds"
              defaultValue={queue.rate?.perSeconds ?? 1}
              required
            />
          )}
        </Field>
      </div>
      <p class="muted">
        Limits hold across all instances and outlast a deployment. Empty a field to return to the
        queue's own value.
      </p>
    </Form>
  );
}
