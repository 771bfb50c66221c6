/**
 * `job.send` and `job.sendMany`. The list is stored before any of it is sent. If an attempt is cut
 * short, the next one sends the rest of that list, whatever items it is given.
 */
import type { QueueTarget, SendItem } from "../../model/definition.js";
import type { Job, SendList } from "../../model/job.js";
import { checkList, sendList, UnsentList } from "../send-list.js";
import type { Call } from "./call.js";
import type { Replay } from "./replay.js";
import type { Holder } from "./run.js";

function without(job: Job, { name, serial }: Pick<SendList, "name" | "serial">): Job {
  const sends = job.sends?.filter((send) => send.name !== name || send.serial !== serial);
  return { ...job, sends: sends?.length ? sends : undefined };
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
    const stored = (): SendList | undefined => lease.job.sends?.find((one) => one.name === name);
    // The items are taken as they are now, though a mistake in them is the send's failure.
    const check =
      isStored || stored() ? undefined : deferred(() => checkList(engine, name, target, items));
    async function perform(call: Call): Promise<string[]> {
      const earlier = stored();
      const checked = check ?? (() => checkList(engine, name, target, items));
      const text = earlier
        ? ((await writer.load(earlier.list)) as string)
        : await writer.persist(checked());
      serial = call.serial = earlier?.serial ?? replay.nextSerial(name);
      if (!earlier) {
        const added = { name, serial, list: await writer.storeList(text) };
        await writer.save({ edit: (job) => ({ ...job, sends: [...(job.sends ?? []), added] }) });
      }
      try {
        return await writer.persist(() =>
          sendList(engine, lease.job, { name, serial }, text, target),
        );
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
export async function finishSends({ engine, lease, writer }: Holder): Promise<void> {
  for (const unsent of lease.job.sends ?? []) {
    const text = (await writer.load(unsent.list)) as string;
    await writer.persist(() => sendList(engine, lease.job, unsent, text, ""));
  }
}
