/** Whether a job that started here and now would pass others that are due. */
import { all } from "../base/tasks.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { parksJobs, type Queue } from "../model/queue.js";
import { wakeQueueOf } from "../notify/wake.js";
import { scanShards } from "../records/indexes.js";
import { dueRanges, idOf } from "../records/rows.js";

/** How long storage's answer is used. Sending a wake-up ends a "no" sooner. */
const TRUSTED_MS = { no: 500, yes: 1000 };

/** `ids` are the jobs that would start, which the index may list already. */
export async function passesBacklog(engine: Engine, queue: Queue, ids: string[]): Promise<boolean> {
  const state = stateOf(engine, queue);
  const recalled = (): boolean | undefined => {
    if (!state.due.isEmpty) return true;
    const { exists, seenAt = -Infinity } = state.backlog ?? {};
    const age = engine.clock.now() - seenAt;
    return age >= 0 && age < TRUSTED_MS[exists ? "yes" : "no"] ? exists : undefined;
  };
  const key = `backlog ${queue.storageName}`;
  return (
    recalled() ??
    engine.batches.add<string[], boolean>(key, ids, async (tickets) => {
      let exists = recalled();
      if (exists === undefined) {
        const seenAt = engine.clock.now();
        exists = await readBacklog(engine, queue, new Set(tickets.flatMap(({ item }) => item)));
        state.backlog = { exists, seenAt };
      }
      for (const { resolve } of tickets) resolve(exists || !state.due.isEmpty);
    })
  );
}

/** Unless jobs are parked, each that is due has a wake-up. So one request mostly saves reading the index. */
async function readBacklog(engine: Engine, queue: Queue, own: Set<string>): Promise<boolean> {
  if (!parksJobs(queue)) {
    const name = wakeQueueOf(engine, queue);
    const messages = await engine.store.queue(name).count();
    const held = [...engine.invocations].filter(({ wakeQueue }) => wakeQueue === name);
    if (messages <= held.length) return false;
  }
  const { due } = stateOf(engine, queue);
  const ranges = dueRanges(queue, engine.clock.now());
  const rows = await all(ranges.map((range) => scanShards(engine, queue, range, own.size + 1)));
  return rows.flat(2).some((row) => !own.has(idOf(row)) && !due.isTaken(idOf(row)));
}
