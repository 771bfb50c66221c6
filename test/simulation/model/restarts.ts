/** The platform replaces an instance that is running jobs. */
import type { Ledger, Run } from "../checks/ledger.js";
import { journalOf, shutDown } from "../engine.js";

/** The time between a worker's being told to shut down and its end. */
const SHUTDOWN_MS = 5000;

const ABORTS = "a shutdown aborts every handler";

/** A drained instance is given no more requests or messages, and is never told so. */
export async function restart(ledger: Ledger, how: "shutdown" | "drain") {
  const { world } = ledger;
  await ledger.nextToReach("running", 10_000);
  const instance = [...ledger.runs.values()].at(-1)?.instance;
  await world.sleep(world.upTo(world.pick([0, 50, 1500])));
  if (!instance?.replace()) return;
  world.log(() => `${instance.name} meets: ${how}`);
  world.count(how);
  if (how === "drain") return void (instance.drainedAt = world.now);

  let untold: Run[] = [];
  instance.after(0, () => {
    instance.told = true;
    world.spawn(shutDown(instance.engine));
    untold = [...ledger.runs.values()].filter(
      (run) => run.instance === instance && run.active && run.entry.queue !== "pull",
    );
    for (const { entry } of untold)
      world.check(journalOf(entry.job).waits.length > 0, ABORTS, entry.job.id);
  });
  await world.sleep(SHUTDOWN_MS);
  // One that had been cut off at a wait needs no abort. It never goes on, and its job is given back.
  for (const { entry, holder, claimedAt, stoppedAt } of untold) {
    const { job } = entry;
    const isHeld = job.state === "running" && job.holder === holder;
    const isHindered = !instance.alive || instance.stalledUntil > claimedAt;
    world.check(stoppedAt === undefined && (!isHeld || isHindered), ABORTS, job.id);
  }
  instance.crash();
}
