/** The waits that a handler may make before it follows its script. */
import type { Ledger, Run } from "../checks/ledger.js";
import type { JobContext } from "../engine.js";

export const EVENT = "go";
const TIMEOUT_SECONDS = 3;
const TEXT = { contentType: "text/plain" };

/** The extras of children, and of those whose parent has undos. */
const CHILDREN = ["none", "none", "sleep", "large", "undo"];
const UNDO_CHILDREN = ["none", "undo", "undo", "undo-sleep", "undo-child"];

/** Tells the ledger that the run may be cut off here, and so never stop by itself. */
export async function inWait<T>(run: Run, wait: () => Promise<T>) {
  run.isInWait = true;
  try {
    return await wait();
  } finally {
    run.isInWait = false;
  }
}

/** Does nothing for an `extra` that is no wait. */
export async function doWait(ledger: Ledger, job: JobContext, run: Run, extra: string) {
  const { world, waits } = ledger;
  // A long sleep gets its wake-up from the sweep, which a schedule without faults does not have.
  const seconds = world.pick(world.calm ? [0, 2] : [0, 2, 2, 320]);
  const event = () => job.waitForEvent(EVENT, { timeoutSeconds: TIMEOUT_SECONDS });
  const queue = world.pick([job.queue, job.queue, "side", ...(world.plan.pull ? ["pull"] : [])]);
  const extras = run.entry.text.includes(" undo") ? UNDO_CHILDREN : CHILDREN;
  const child = (n: number) =>
    `child${run.holder}.${n} ${world.pick(["", "fail", "permanent", "slow"])} ${world.pick(extras)} `;

  switch (extra) {
    case "sleep":
      await job.sleep("nap", seconds);
      return waits.gave(run, "nap", undefined);
    case "event":
      return waits.gave(run, EVENT, await event());
    case "contest": {
      const winner = await Promise.race([event(), job.sleep("nap", 2).then(() => "slept")]);
      waits.gave(run, "contest", winner);
      return job.sleep("after", seconds);
    }
    case "child":
      return waits.childrenGave(run, "child", [
        { state: "done", result: await job.run("child", queue, child(0), TEXT) },
      ]);
    case "rival": {
      const rival = job.run("rival", queue, child(0), TEXT);
      const { name, value } = await job.race({ rival, late: job.sleep("late", 2) });
      return waits.raceGave(run, name, value);
    }
    case "children": {
      const items = [0, 1, 2].map((n) => ({ data: n === 1 ? "" : child(n), ...TEXT }));
      return waits.childrenGave(run, "children", await job.runMany("children", queue, items));
    }
  }
}
