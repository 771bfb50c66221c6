/**
 * A parent whose children start on its own instance stays for a moment, since they often end sooner
 * than it could be suspended, claimed and replayed. It never does so while it holds a slot, or a
 * worker that another job waits for, and the time does not count against its timeout.
 */
import { stateOf } from "../../engine/engine.js";
import type { Starter } from "../../engine/starter.js";
import type { Family } from "../../model/job.js";
import { isLimited } from "../../model/queue.js";
import { isComplete, type KnownFamily } from "../../model/tally.js";
import { familyKey } from "../../records/family.js";
import { forgetFamily } from "../../records/known-family.js";
import { findQueue } from "../../records/queue-records.js";
import type { Replay } from "./replay.js";

const STAY_MS = 250;

/**
 * Calls `send` for the children of one wait, and stays for them if the handler `isWaiting` for
 * nothing else. Gives what `send` did, and the family if it is known.
 */
export async function sendAndStay<Sent>(
  replay: Replay,
  family: Family,
  isWaiting: () => boolean,
  send: (starter: Starter | undefined) => Promise<Sent>,
): Promise<[Sent, KnownFamily | undefined]> {
  const { engine, starter } = replay;
  const key = familyKey(family);
  let areHere = false;
  const isOver = (): boolean => {
    const known = engine.families.get(key);
    return !known || isComplete(known.tally);
  };
  try {
    const sent = await send(
      starter && {
        admits: async (queue, ids) => (areHere = await starter.admits(queue, ids)),
        keepWorker: (queue) => starter.keepWorker(queue),
        start: (queue, known) => starter.start(queue, known),
      },
    );
    if (areHere && isWaiting() && (await mayStay(replay)) && replay.restartTimeout(STAY_MS)) {
      if (!isOver()) await engine.news.next(key, STAY_MS, isOver);
      replay.restartTimeout(0);
    }
    return [sent, engine.families.get(key)];
  } finally {
    forgetFamily(engine, family);
  }
}

async function mayStay({ engine, queue, lease, signal, writer }: Replay): Promise<boolean> {
  const latest = await writer.persist(() => findQueue(engine, queue.name));
  if (!latest || isLimited(latest) || lease.job.slotsIn || signal.aborted) return false;
  const { due, busyWorkers } = stateOf(engine, queue);
  return busyWorkers < queue.workers || due.isEmpty;
}
