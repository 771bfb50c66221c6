/** An operator who moves the jobs of "work" to "next". */
import type { Entry, Ledger } from "../checks/ledger.js";
import * as quayside from "../engine.js";
import { insist, request, type Instance } from "./instance.js";
import type { Users } from "./users.js";
import { START } from "./world.js";

const LISTED_WITHIN_MS = 7 * 60_000;

/** A build from before a rename has no "next". */
const canMove = ({ build }: Instance) => build.queues.includes("next");

export async function moveJobs({ world, asked }: Ledger) {
  asked.add("move");
  for (let cursor; ;) {
    const move = (engine) => quayside.moveQueue(engine, "work", { to: "next", cursor });
    const reply = await insist(world, 2, move, canMove);
    if (reply?.value?.skipped > 0) world.count("move skipped a job");
    cursor = reply?.value?.cursor;
    if (!cursor) return reply;
  }
}

/** The unfinished and dead jobs of "work". */
export function leftBehind(ledger: Ledger) {
  const kept = ({ job }: Entry) => job.state !== "done" && job.state !== "cancelled";
  return ledger.stored().filter((entry) => entry.queue === "work" && kept(entry));
}

/**
 * Once a rename is over and faults have stopped, takes all that it can out of the old queue.
 * Says whether a job must wait until retention frees its key in the new one.
 */
export async function emptyRetiredQueue(ledger: Ledger, users: Users) {
  const { world } = ledger;
  if (leftBehind(ledger).length === 0) return;
  const { value: queues } = await request(world, (engine) =>
    quayside.forEachQueue(engine, async (queue) => queue),
  );
  const retired = queues?.some(({ name, kind }) => name === "work" && kind === "retired");
  // The sweep looks for retired queues now and then, more often while the code is new.
  world.check(
    retired || world.now < START + LISTED_WITHIN_MS,
    "a queue that leaves the code is listed",
  );
  if (!retired) return void (await users.sweep());
  world.count("queue retired");
  await moveJobs(ledger);

  // A job whose key the target holds stays, with the rest of its order key. The operator ends it.
  let isStranded = false;
  for (const entry of leftBehind(ledger)) {
    const { id, key, state } = entry.job;
    const clash = ledger
      .stored()
      .find(
        ({ queue, job }) =>
          queue === "next" &&
          job.key === key &&
          job.orderKey === entry.job.orderKey &&
          job.tenant === entry.job.tenant,
      );
    if (key === undefined || !clash || entry.copy) continue;
    // A cancel does not end one that has steps to undo, since only the new queue can run those.
    if (state === "dead" || !entry.job.journal?.hasUndos)
      await users[state === "dead" ? "discard" : "cancel"]({ queue: "work", by: "id", target: id });
    else if (clash.job.state === "dead")
      await users.discard({ queue: "next", by: "id", target: clash.job.id });
    else isStranded ||= quayside.hasEnded(clash.job);
  }
  return isStranded;
}
