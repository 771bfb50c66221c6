/** A pull consumer. It follows the same scripts as a handler, through any instance. */
import * as quayside from "../engine.js";
import type { Ledger } from "../checks/ledger.js";
import { LEASE_SECONDS, moveOf } from "./app.js";
import { valueOf } from "./extras.js";
import { insist, request } from "./instance.js";
import type { World } from "./world.js";

const TOUCH_MS = (LEASE_SECONDS * 1000) / 3;

const onQueue = (work) => async (engine) =>
  work(engine, await quayside.openForConsumer(engine, "pull", undefined));

async function work(world: World, ledger: Ledger, job: quayside.ReceivedJob) {
  const { receipt } = job;
  const run = ledger.received(job);
  const { move, extra, ms } = moveOf(world, run);
  if (move === "slow") {
    for (let left = ms; left > 0; left -= TOUCH_MS) {
      await world.sleep(TOUCH_MS);
      const { refusal } = await request(
        world,
        onQueue((engine, queue) => quayside.touchJob(engine, queue, receipt)),
      );
      if (refusal) return void (run.active = false);
    }
    // One that hangs does not touch its job, and so comes back with a superseded receipt.
  } else await world.sleep(move === "hang" ? 2000 * LEASE_SECONDS : ms);
  run.active = false;
  if (move === "kill") return;

  const error = { message: run.holder };
  const verdict = {
    fail: { type: "failed", error },
    permanent: { type: "dead", reason: "permanent", error },
    later: { type: "requeued", error, retrySeconds: 1 },
  }[move];
  run.threw = verdict !== undefined;
  const settle = onQueue((engine, queue) =>
    verdict
      ? quayside.settleJob(engine, queue, receipt, verdict)
      : quayside.finishJob(engine, queue, receipt, valueOf(run, extra)),
  );
  const { value, refusal } = await insist(world, 3, settle);
  world.check(!value || run.recorded, "a verdict that was acknowledged is stored", job.id);
  if (refusal) world.count(`refused: ${refusal}`);
}

/** To keep schedules short, it polls only while its queue has something to wait for. */
export async function consume(world: World, ledger: Ledger, until: () => boolean) {
  const open = () =>
    ledger.unfinished().filter(({ queue, job }) => queue === "pull" && !job.blocked);
  while (!until()) {
    await world.sleep(world.upTo(3000));
    if (open().length === 0) continue;
    const options = { max: 1 + world.upTo(2), waitSeconds: world.pick([0, 1, 2]) };
    const { value: jobs } = await request(
      world,
      onQueue((engine, queue) => quayside.receive(engine, queue, options)),
    );
    for (const job of jobs ?? []) world.spawn(work(world, ledger, job));
    if (world.calm && jobs?.length === 0 && options.waitSeconds === 2) {
      const since = world.now - 1500;
      const missed = open().find(
        ({ job, changedAt }) => job.state === "queued" && Math.max(job.runAt, changedAt) < since,
      );
      const held = ledger.limits.anySince("pull", since - 4000);
      world.check(!missed || held, "a long poll is given a job that falls due", missed?.job.id);
    }
  }
}
