/** A batch handler. It takes as long as its slowest job, and each job's script may fail that job or the whole call. */
import { checkCall } from "../checks/batches.js";
import type { Ledger, Run } from "../checks/ledger.js";
import { PermanentError, RetryAfter, type BatchJob } from "../engine.js";
import { pause, valueOf } from "./extras.js";
import type { Instance } from "./instance.js";
import { START, type World } from "./world.js";

type MoveOf = (world: World, run: Run) => { move: string; extra: string; ms: number };

const isPoison = ({ text }: Run["entry"]) => text.includes(" poison ");

export function batchHandlerOf(ledger: Ledger, instance: Instance, moveOf: MoveOf) {
  const { world } = ledger;

  function errorOf({ holder, entry }: Run, move: string) {
    if (isPoison(entry) || move === "fail") return holder;
    if (move === "permanent") return new PermanentError(holder);
    return move === "later" ? new RetryAfter(world.pick([0, 3])) : undefined;
  }

  async function act(jobs: BatchJob[], runs: Run[], signal: AbortSignal) {
    const moves = runs.map((run) => moveOf(world, run));
    for (const [i, { extra }] of moves.entries())
      if (extra === "progress") jobs[i].progress(runs[i].holder);
    await pause(instance, Math.max(...moves.map(({ ms }) => ms)), signal);
    if (moves.some(({ move }) => move === "kill") && !world.calm) instance.crash();
    if (world.now < START + world.plan.batch.outageMs) throw runs[0].holder;
    for (const [i, run] of runs.entries()) {
      const error = errorOf(run, moves[i].move);
      if (!error) continue;
      if (isPoison(run.entry) || world.pick([true, false])) throw error;
      run.threw = true;
      jobs[i].fail(error);
    }
    return runs.map((run, i) => valueOf(run, moves[i].extra));
  }

  return async (jobs: BatchJob[], { signal }) => {
    if (!instance.alive) return;
    const runs = jobs.map((job) => ledger.handlerStarts(instance, job));
    for (const run of runs) run.call = runs;
    checkCall(ledger, runs);
    // Only a job that is alone is to blame for its call.
    const alone = runs.length === 1 ? runs[0] : ({} as Run);
    signal.addEventListener("abort", () => {
      for (const run of runs) run.shutDown = run.active && instance.told;
      for (const run of runs) ledger.handlerStops(run);
      alone.timedOut = signal.reason.name === "TimeoutError";
    });
    try {
      return await act(jobs, runs, signal);
    } catch (error) {
      alone.threw = true;
      throw error;
    } finally {
      for (const run of runs) ledger.handlerStops(run);
    }
  };
}
