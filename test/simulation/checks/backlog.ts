/** The order in which a backlog under a limit was taken, and how much of the limit it used. */
import { PACK_JOBS } from "../engine.js";
import type { Ledger, Run } from "./ledger.js";

/** Until a job has been turned away, no instance knows that there is a backlog. */
const UNKNOWN_MS = 1500;
const LEAST_USE = 0.85;

/** A payload begins with its job's name, which holds its batch and its place in that batch. */
function placeOf({ entry }: Run) {
  const [, batch, item] = /-(\d+)\.(\d+) /.exec(entry.text).map(Number);
  return batch * 1000 + item;
}

export function checkBacklog(ledger: Ledger) {
  const runs = [...ledger.runs.values()];
  const firstClaims = runs.filter((run) => runs.find(({ entry }) => entry === run.entry) === run);
  checkOrder(ledger, firstClaims);
  if (!ledger.world.seen.shutdown) checkUse(ledger, runs);
}

function checkOrder({ world }: Ledger, claims: Run[]) {
  const places = claims.map(placeOf);
  for (const [i, { claimedAt }] of claims.entries()) {
    if (claimedAt < claims[0].claimedAt + UNKNOWN_MS) continue;
    const passed = places.slice(i).filter((place) => place < places[i]).length;
    const subject = `One job passed ${passed} older ones.`;
    world.check(passed <= PACK_JOBS, "a backlog starts oldest first", subject);
  }
  world.count("backlog in order");
}

/** Measured from the first start to the last, which is while jobs were waiting. */
function checkUse({ world }: Ledger, claims: Run[]) {
  const { rate, concurrency } = world.plan.work;
  const runs = claims.filter(({ startedAt }) => startedAt !== undefined);
  const starts = runs.map(({ startedAt }) => startedAt);
  const [first, last] = [Math.min(...starts), Math.max(...starts)];
  const busyMs = runs.reduce((sum, run) => sum + Math.min(run.stoppedAt, last) - run.startedAt, 0);
  const leastMs = rate
    ? ((runs.length - 1) * rate.perSeconds * 1000) / rate.limit
    : busyMs / concurrency;
  const use = leastMs / (last - first);
  const limit = rate ? "rate" : "concurrency";
  const subject = `It used ${Math.floor(100 * use)}%.`;
  world.check(use >= LEAST_USE, `a backlog uses most of its \`${limit}\``, subject);
  world.count(`${limit} used`);
}
