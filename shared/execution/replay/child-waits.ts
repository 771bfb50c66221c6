/** `job.run` and `job.runMany`. */
import { PermanentError } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import { clip, quote } from "../../base/text.js";
import type { JobRequest } from "../../enqueue/new-job.js";
import type { ChildOutcome } from "../../model/api.js";
import { ChildFailed, failureOf } from "../../model/child-failed.js";
import type { QueueTarget, SendItem } from "../../model/definition.js";
import { isComplete } from "../../model/tally.js";
import type { Job } from "../../model/job.js";
import type { Wait } from "../../model/journal.js";
import { priorityOf } from "../../model/lanes.js";
import { callNameOf, effectOf } from "../../model/outbox.js";
import { untouchable } from "../../model/step-values.js";
import { changeWait, familyOf, waitOf } from "../../model/waits.js";
import { drain } from "../../outbox/effects.js";
import { cancelAll } from "../../outbox/stop-children.js";
import { tenderOf } from "../../outbox/tend.js";
import { collectOutcomes } from "../../records/child-outcomes.js";
import { openTally } from "../../records/family.js";
import { requireQueue } from "../../records/queues.js";
import { readJob } from "../../records/rows.js";
import type { Call, Ending, Request } from "./call.js";
import { MESSAGE_CHARACTERS } from "./errors.js";
import { childList, parseList } from "./lists.js";
import type { Replay } from "./replay.js";
import { sendAndStay } from "./stay.js";
import type { Beginning } from "./waits.js";
import { nameOf } from "../../base/queue-name.js";

export function runChildren(
  replay: Replay,
  kind: "job" | "jobs",
  name: string,
  target: QueueTarget<unknown>,
  items: SendItem[],
): Promise<unknown> {
  const { engine, lease, writer } = replay;
  return replay.call(kind, name, (isStored) => {
    // The first list that was stored is the one that counts.
    let parsed = isStored ? undefined : parseList(name, target, items);
    async function begin(call: Call): Promise<Beginning> {
      const { queue, requests } = parsed as NonNullable<typeof parsed>;
      // The list may be large.
      parsed = undefined;
      const destination = await writer.persist(() => requireQueue(engine, queue));
      const inherited = requests.map((item) =>
        "payload" in item ? inherit(lease.job, item) : item,
      );
      const list = await writer.storeList(await childList(destination, inherited, kind === "job"));
      call.serial = replay.nextSerial(name);
      return {
        effect: {
          type: "children",
          ...callNameOf(call),
          queue,
          list,
          from: 0,
          count: requests.length,
        },
      };
    }
    const request: Request = {
      start: (call) =>
        replay.waits.add(call, {
          request,
          begin: () => begin(call),
          look: (wait, closing) => follow(replay, call, wait, nameOf(target) ?? "", closing),
        }),
      read: async ({ value }, call) =>
        valueOf(call, parseJson((await writer.load(value)) as string) as ChildOutcome[]),
    };
    return request;
  });
}

/** A key's scope must not change, so a child with one does not inherit a tenant. */
function inherit(parent: Job, request: JobRequest): JobRequest {
  const own = request.options as SendItem;
  const hasScope = (own.tenant ?? own.key ?? own.orderKey) !== undefined;
  const priority = own.priority ?? (parent.lane && priorityOf(parent));
  return {
    ...request,
    options: { ...own, priority, tenant: hasScope ? own.tenant : parent.tenant },
  };
}

function valueOf(call: Call, outcomes: ChildOutcome[]): unknown {
  const { kind, name } = call;
  if (outcomes.some(({ state }) => state !== "done"))
    call.failure = {
      ...call.failure,
      hasDeadChildren: outcomes.some(({ state }) => state === "dead"),
    };
  const [only] = outcomes;
  if (kind === "jobs" || !only) return outcomes;
  if (only.state !== "done") throw new ChildFailed(name, only);
  if (only.resultOmitted === undefined) return only.result;
  // A result that was left out does no harm until it is used, as with a step's value.
  return untouchable(() => {
    throw new PermanentError(
      `The result of the child ${quote(name)} was not stored. ${only.resultOmitted}`,
    );
  });
}

/** Sends what is yet to be sent, and gives the wait's outcome if all the children have ended. `named` is the queue that the handler names. */
async function follow(
  replay: Replay,
  call: Call,
  wait: Wait,
  named: string,
  closing: Ending | undefined,
): Promise<Ending | undefined> {
  const { engine, queue, lease, writer, top } = replay;
  const { endedAt } = wait;
  const unsent = effectOf(lease.job, "children", wait);
  const effects = [unsent, effectOf(lease.job, "redrive", wait)].filter((one) => !!one);
  if (effects.length === 0 && !closing && endedAt === undefined) return undefined;
  const family = familyOf(lease.job, wait);
  const tender = tenderOf(engine);
  try {
    if (closing) await writer.persist(() => cancelAll(tender, family));
    if (closing && unsent) return closing;
    const isWaiting = (): boolean => call.isWanted && top.unfinished === 1;
    const [drained, known] = await sendAndStay(replay, family, isWaiting, (starter) =>
      writer.persist(() =>
        drain({ ...tender, starter }, queue, lease.job, closing ? [] : effects, named),
      ),
    );
    const tally =
      known?.tally ??
      (await writer.persist(() => openTally(engine, queue, lease.job, wait, unsent?.count ?? 0)));
    const collected =
      isComplete(tally) && (await writer.persist(() => collectOutcomes(engine, family, known)));
    if (collected) {
      const error = failureOf(wait.name, collected.outcomes);
      // Children that were done before their cancel have won.
      if (closing && error !== undefined) return closing;
      const value = await writer.store(collected.text);
      // The effect is still in the outbox, so a later run would look again.
      const isFinal = !!known && error === undefined;
      return { at: tally.at, value, error: error && clip(error, MESSAGE_CHARACTERS), isFinal };
    }
    const edit = (job: Job, now: number): Job => {
      // The last child may have ended since the tally was read.
      const latest = waitOf(job, wait)?.endedAt;
      return changeWait(drained.edit(job, now), wait, {
        endedAt: latest === endedAt ? undefined : latest,
      });
    };
    await writer.save({ edit });
    return undefined;
  } catch (error) {
    // A cancel of this job may have come too early for some of its children.
    const cancelLate = async (): Promise<void> => {
      const found = await readJob(engine, queue, lease.job.id);
      if (found?.job.state === "cancelled") await cancelAll(tender, family);
    };
    if (unsent) await cancelLate().catch(() => {});
    throw error;
  }
}
