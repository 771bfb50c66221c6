/** Handlers that depend on their journal: each must take one path, however often it is cut short. */
import type { Ledger, Run } from "../checks/ledger.js";
import { INLINE_BYTES, type JobContext } from "../engine.js";
import { doStep, pause } from "./extras.js";
import { inWait } from "./waits.js";

export const TRIES = { attempts: 3, backoffSeconds: 1 };
export const MESSAGE = "message";

/** A loop's values fill a row every third round, so that it writes a page and then replaces it. */
const ROUNDS = 7;
const NOTE = ".".repeat(INLINE_BYTES / 3);

type Workflow = (ledger: Ledger, job: JobContext, run: Run) => Promise<unknown>;

export const WORKFLOWS: Record<string, Workflow> = {
  async saga(ledger, job, run) {
    const { world, paths } = ledger;
    await doStep(ledger, job, run, { name: "pay" }, run.holder);
    let isShipped = true;
    try {
      await job.step("ship", async () => {
        const isTaken = paths.ships(run, world.random() < 0.4);
        await pause(run.instance, world.pick([0, 200]));
        if (!isTaken) throw run.holder;
      });
    } catch {
      isShipped = false;
      const ms = world.pick([0, 500, 4000]);
      await doStep(ledger, job, run, { name: "refund" }, run.holder, ms, () => paths.refunds(run));
    }
    if (isShipped) await doStep(ledger, job, run, { name: "notify" }, run.holder);
    // The rules for changed code apply only to a job that has waited.
    if (job.id < "8") await inWait(run, () => job.sleep("settle", 1));
  },

  async tries({ world, tries }, job, run) {
    async function call({ attempt }) {
      const fails = tries.begins(run, attempt);
      await pause(run.instance, world.pick([0, 200]));
      if (world.random() < 0.3) return;
      fails();
      throw run.holder;
    }
    const options = { ...TRIES, backoffSeconds: () => TRIES.backoffSeconds };
    try {
      await inWait(run, () => job.step("call", call, options));
    } catch (error) {
      if (!job.signal.aborted) tries.exhausted(run);
      throw error;
    }
  },

  async loop(ledger, job, run) {
    await doStep(ledger, job, run, { name: "open" }, run.holder);
    const taken = [];
    for (let use = 0; use < ROUNDS; use++) {
      const message = await inWait(run, () => job.waitForEvent(MESSAGE, { timeoutSeconds: 3 }));
      ledger.waits.gave(run, MESSAGE, message, use);
      if (message) ledger.messages.taken(run, message, taken);
      taken.push(message);
      await doStep(ledger, job, run, { name: "note", use }, run.holder + NOTE);
    }
  },
};
