/**
 * `job.send` and `job.sendMany`. The list is stored before any of it is sent. If an attempt is cut
 * short, the next one sends the rest of that list, whatever items it is given.
 */
import type { QueueTarget, SendItem } from "../../model/definition.js";
import type { Job } from "../../model/job.js";
import { isOfCall, sendsOf, withEffects, withoutEffects } from "../../model/outbox.js";
import type { CallName, Effect } from "../../model/outbox.js";
import { drain } from "../../outbox/effects.js";
import { sendFollowUps, UnsentList } from "../../outbox/send-list.js";
import { tenderOf } from "../../outbox/tend.js";
import type { Call } from "./call.js";
import { checkList } from "./lists.js";
import type { Replay } from "./replay.js";
import type { Holder } from "./run.js";
import { nameOf } from "../../base/queue-name.js";

function without(job: Job, call: CallName): Job {
  return withoutEffects(job, (effect) => effect.type === "send" && isOfCall(effect, call));
}

/** `map` makes the handler's value of the jobs' ids. */
export function send(
  replay: Replay,
  name: string,
  target: QueueTarget<unknown>,
  items: SendItem[],
  map: (ids: string[]) => unknown,
): Promise<unknown> {
  const { engine, lease, writer } = replay;
  return replay.call("send", name, (isStored) => {
    let serial = 0;
    const stored = (): Effect<"send"> | undefined =>
      sendsOf(lease.job).find((one) => one.name === name);
    // The items are taken as they are now, though a mistake in them is the send's failure.
    const check =
      isStored || stored() ? undefined : deferred(() => checkList(engine, name, target, items));
    async function store(): Promise<Effect<"send">> {
      const checked = check ?? (() => checkList(engine, name, target, items));
      const list = await writer.storeList(await writer.persist(checked()));
      const effect: Effect<"send"> = { type: "send", name, serial, list };
      await writer.save({ edit: (job) => withEffects(job, [effect]) });
      return effect;
    }
    async function perform(call: Call): Promise<string[]> {
      const earlier = stored();
      serial = call.serial = earlier ? (earlier.serial ?? 0) : replay.nextSerial(name);
      const effect = earlier ?? (await store());
      try {
        return await writer.persist(() => sendFollowUps(replay, lease.job, effect, nameOf(target)));
      } catch (error) {
        // With none of it sent, the handler is free to send something else, or nothing.
        if (!earlier && error instanceof UnsentList)
          await writer.save({ edit: (job) => without(job, { name, serial }) });
        throw error;
      }
    }
    return replay.steps.request({
      perform,
      map,
      onSuccess: (job) => without(job, { name, serial }),
    });
  });
}

/** Runs `work` now, and gives a function that returns or throws what it did. */
function deferred<T>(work: () => T): () => T {
  try {
    const value = work();
    return () => value;
  } catch (error) {
    return () => {
      throw error;
    };
  }
}

/** Sends the rest of any list that was cut short, and that the handler has not sent again. */
export async function finishSends({ engine, queue, lease, writer }: Holder): Promise<void> {
  await writer.persist(() => drain(tenderOf(engine), queue, lease.job, sendsOf(lease.job)));
}
