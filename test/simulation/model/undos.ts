/** A handler whose steps have undos. It reserves, may wait, and then charges and books side by side. */
import type { Ledger, Run } from "../checks/ledger.js";
import { PermanentError, RetryAfter, type JobContext } from "../engine.js";
import { pause } from "./extras.js";
import { doWait, inWait } from "./waits.js";

export const UNDOABLE = ["reserve", "charge", "book"];

/** `extra` is "undo", or names a wait too, as in "undo-sleep". */
export async function doUndoable(ledger: Ledger, job: JobContext, run: Run, extra: string) {
  const { world, undos } = ledger;
  const { instance, holder } = run;
  const key = job.idempotencyKey;

  /** An undo run never returns from its handler, so it counts as running only while a function of it runs. */
  async function take(ms: number[]) {
    if (run.isUndoing) run.active = !job.signal.aborted;
    await pause(instance, world.pick(ms));
    if (run.isUndoing) run.active = false;
    if (!world.calm && world.random() < 0.03) instance.crash();
  }

  function fail(kinds: string[]): never {
    const kind = world.pick(kinds);
    if (kind === "later") throw new RetryAfter(1);
    run.threw = true;
    throw kind === "permanent" ? new PermanentError(holder) : holder;
  }

  function step(name: string) {
    async function work() {
      const succeeds = world.random() < 0.9;
      const ends = undos.works(run, key, name, succeeds);
      await take([0, 200, 2500]);
      ends(job.signal);
      return succeeds ? holder : fail(["fail", "permanent"]);
    }
    async function undo(value: string) {
      const succeeds = undos.begins(run, key, name, value, world.random() < 0.75);
      await take([0, 200, 2500]);
      if (!succeeds) fail(["fail", "fail", "fail", "later", "permanent"]);
    }
    return job.step(name, work, { undo });
  }

  if (run.isUndoing) run.active = false;
  const [first, ...others] = UNDOABLE;
  await step(first);
  await inWait(run, () => doWait(ledger, job, run, extra.slice("undo-".length)));
  await Promise.all(others.map(step));
}
