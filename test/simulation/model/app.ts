/** The app under test. A job's payload is a script that tells its handler how to behave. */
import { defineApp, defineQueue, PermanentError, RetryAfter, type JobContext } from "../engine.js";
import { hasNext, renames } from "../plan.js";
import { batchHandlerOf } from "./batches.js";
import { doExtra, PADDING, pause, valueOf } from "./extras.js";
import type { Ledger, Run } from "../checks/ledger.js";
import { SOURCE } from "./host.js";
import { hostOf, type Build, type Instance } from "./instance.js";
import { doUndoable } from "./undos.js";
import { doWait, inWait } from "./waits.js";
import { WORKFLOWS } from "./workflows.js";
import { START, type World } from "./world.js";

export const LEASE_SECONDS = 6;
export const TIMEOUT_SECONDS = 15;

export const TICKS = [10, 30, 50].map((second) => START + second * 1000);
export const SCHEDULE = { name: "tick", cron: "10,30,50 0 0 1 1 *", queue: "side" };

export function scriptOf(name: string, { script, extra }) {
  return `${name} ${script.join()} ${extra} ${extra === "large" ? PADDING : ""}`;
}

/** What to do in this run, and for how long. */
export function moveOf(world: World, run: Run) {
  const [, moves = "", extra] = run.entry.text.split(" ", 3);
  const script = moves.split(",");
  const move = script[0] === "killer" ? "kill" : script[run.entry.life.starts - 1];
  const ms = { steady: 1900, slow: 1500 * LEASE_SECONDS, hang: 2000 * TIMEOUT_SECONDS }[move];
  return { move, extra, ms: ms ?? world.upTo(world.pick([0, 50, 1500])) };
}

async function act(ledger: Ledger, instance: Instance, job: JobContext, run: Run) {
  const { world } = instance;
  if (job.queue === "side") return valueOf(run);
  const { move, extra, ms } = moveOf(world, run);
  if (extra === "instant") return valueOf(run);
  await doExtra(ledger, job, run, extra);
  await inWait(run, () => doWait(ledger, job, run, extra));
  await WORKFLOWS[extra]?.(ledger, job, run);
  if (extra?.startsWith("undo")) await doUndoable(ledger, job, run, extra);
  await pause(instance, ms, extra === "deaf" ? undefined : job.signal);
  if (move === "kill" && !world.calm) instance.crash();
  if (move === "later") throw new RetryAfter(world.pick([0, 3]));
  if (move === "permanent") throw new PermanentError(run.holder);
  if (move === "fail") throw run.holder;
  return valueOf(run, extra);
}

/** A build of the app, whose handlers run on the instance that it is put on. */
export function buildOf(ledger: Ledger, main: string): Build {
  const { world } = ledger;
  const { plan } = world;
  const common = { leaseSeconds: LEASE_SECONDS, timeoutSeconds: TIMEOUT_SECONDS, handler() {} };
  const names = new Set([main, ...(hasNext(plan) && !renames(plan) ? ["next"] : [])]);
  const queues = [...names].map((name) => {
    const source = name === main ? { queue: SOURCE } : undefined;
    return defineQueue({
      ...common,
      ...world.settingsOf(name),
      name,
      workers: plan.workers,
      source,
      ...(plan.batch && { batch: { size: plan.batch.size, seconds: plan.batch.seconds } }),
    });
  });
  queues.push(defineQueue({ ...common, name: "side", retentionSeconds: 7200 }));
  const topics = [{ name: "events", bindings: [{ queue: main, patterns: ["#"] }] }];
  const limits = world.limits.shared && { limits: [{ name: "common", ...world.limits.shared }] };
  const app = defineApp(
    {
      queues,
      topics,
      ...limits,
      schedules: plan.schedule && !world.schedulesAtRunTime ? [SCHEDULE] : [],
    },
    hostOf(world),
  );

  function appOf(instance: Instance) {
    async function handler(job: JobContext) {
      if (!instance.alive) return;
      const run = ledger.handlerStarts(instance, job);
      job.log(`runs as ${job.id}${run.holder}`);
      job.signal.addEventListener("abort", () => {
        run.shutDown = run.active && instance.told;
        ledger.handlerStops(run);
        run.timedOut = job.signal.reason.name === "TimeoutError";
      });
      try {
        return await act(ledger, instance, job, run);
      } catch (error) {
        run.threw = true;
        world.sees(error);
        throw error;
      } finally {
        ledger.handlerStops(run);
      }
    }
    const own = queues.map(({ options, ...queue }) => ({
      ...queue,
      options: {
        ...options,
        handler: options.batch ? batchHandlerOf(ledger, instance, moveOf) : handler,
      },
    }));
    return { ...app, queues: new Map(own.map((queue) => [queue.name, queue])) };
  }
  return { main, queues: [...names, "side"], appOf };
}
