/** The platform replaces an instance that is running jobs. */
import type { Ledger } from "../checks/ledger.js";
import { shutDown } from "../engine.js";

/** The time between a worker's being told to shut down and its end. */
const SHUTDOWN_MS = 5000;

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

  instance.after(0, () => {
    instance.told = true;
    world.spawn(shutDown(instance.engine));
    // A handler that has been cut off at a wait stays pending, though its attempt is over.
    const attempts = [...instance.engine.attempts].map(({ job }) => job.id);
    const isCutOff = ({ job }) => job.waits && !attempts.includes(job.id);
    const untold = [...ledger.runs.values()].find(
      (run) =>
        run.instance === instance &&
        run.active &&
        run.entry.queue !== "pull" &&
        !isCutOff(run.entry),
    );
    world.check(!untold, "a shutdown aborts every handler", untold?.entry.job.id);
  });
  await world.sleep(SHUTDOWN_MS);
  instance.crash();
}
