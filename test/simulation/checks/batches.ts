/** Which jobs share the call of a batch handler, and that none pays for another. */
import type { Job } from "../engine.js";
import type { Ledger, Run } from "./ledger.js";
import { orderIn } from "./structure.js";

const isHeldBy = (job: Job, holder: string) => job.state === "running" && job.holder === holder;

export function checkCall({ world, runs: all }: Ledger, runs: Run[]) {
  const [{ holder, slotsIn }] = runs;
  const check = (holds: unknown, promise: string) => world.check(holds, promise, holder);
  const { size } = world.plan.batch;
  const orderKeys = runs.flatMap((run) => orderIn(run.entry.job) ?? []);
  check(runs.length <= size, "a call has at most `size` jobs");
  check(new Set(orderKeys).size === orderKeys.length, "a call has one job of an order key");
  check(
    runs.every((run) => run.holder === holder),
    "a call takes one reservation",
  );
  if (runs.length === size) world.count("full call");
  if (runs.length > 1 && slotsIn) world.count("call under a limit");
  if (orderKeys.length > 1) world.count("call with order keys");

  // A row that has moved on since its claim no longer says what it was chosen by.
  const held = runs.map(({ entry }) => entry.job).filter((job) => isHeldBy(job, holder));
  if (held[0]?.call.isMerged) return runs.length > 1 && world.count("calls merged");
  for (const failedCall of held.flatMap((job) => job.failedCall ?? [])) {
    const whole = [...all.values()].filter((run) => run.holder === failedCall.holder);
    const isOfWhole = (run: Run) => whole.some((other) => other.entry.life === run.entry.life);
    check(runs.every(isOfWhole), "the jobs of a failed call run only with each other");
    check(runs.length <= Math.ceil(failedCall.size / 2), "a failed call is retried in halves");
  }
}

/** For a write that ends a run in a call. Says whether it halved the call, which leaves nothing else to check. */
export function checkHalving({ world }: Ledger, run: Run, old: Job, spent: string) {
  const { job } = run.entry;
  const check = (holds: unknown, promise: string) => world.check(holds, promise, job.id);
  if (job.state === "running") return false;
  const hasPaid =
    job.state === "dead" || job.failures + job.interruptions > old.failures + old.interruptions;
  const hadOthers = run.call?.length > 1;
  check(!hasPaid || !hadOthers || run.threw, "no job dies or uses an attempt because of another");
  if (hasPaid && run.call && !hadOthers) world.count("job failed alone");
  if (job.failedCall?.holder !== old.holder || hasPaid) return false;

  const { isLost, backOffs } = job.failedCall;
  world.count(`halved${isLost ? " after a lost lease" : backOffs ? " after a back-off" : ""}`);
  check(spent === "-1,0,0" && job.errors.length === old.errors.length, "halving costs nothing");
  const isByHolder = job.holder === old.holder && world.caller.instance === run.instance;
  check(isByHolder || old.leaseEnd <= world.now + world.skewMs, "a live lease is not taken");
  return true;
}
