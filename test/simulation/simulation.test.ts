import { beforeAll, expect, test } from "vitest";
import { FAULTS, planOf } from "./plan.js";
import { runSeeds } from "./run.js";
import { fingerprintOf } from "./simulate.js";

/** With the sample, these make 2,800. */
const SCHEDULES = 2600;

/** Each must occur, or the checks that depend on it would pass without having been tried. */
const EVENTS = [
  ...FAULTS,
  ...["clock skew", "worker crashed", "host killed", "redelivery", "poison move", "wake-up lost"],
  ...["schedule with faults", "schedule without faults"],
  ...[1, 10, 40].flatMap((n) => [`cluster of ${n} with faults`, `cluster of ${n} without faults`]),
  ...["done", "cancelled", "cancelled expired", "queued to cancelled", "running to cancelled"],
  ...["exhausted", "permanent", "interrupted", "poisoned"].map((reason) => `dead ${reason}`),
  ...["failed", "requeued", "postponed", "released"].map((verdict) => `verdict: ${verdict}`),
  ...["lease expired", "timed out", "step replayed", "follow-up", "copied"],
  ...["order shipped", "order refunded", "refund repeated", "step tried again", "step exhausted"],
  ...[
    "message taken",
    "page turned",
    "page replaced",
    "race won by a child",
    "race won by a sleep",
  ],
  ...["child cancelled by a race", "redrive with from", "redrive with retrySteps"],
  ...["redriven", "discarded", "removed by retention", "resubmitted after removal"],
  ...["done", "dead", "cancelled"].map((state) => `erased ${state} job`),
  "back-off ended by a retry",
  ...["duplicate submit", "payload in a blob", "fan-out", "queue deleted", "schedule ticked"],
  ...["concurrency reached", "rate reached", "follower started", "paused", "full transaction"],
  ...["queued", "running", "done"].map((state) => `shared ${state} index row`),
  ...["queued", "running"].map((state) => `shrunk ${state} index row`),
  ...["key_reused", "job_cancelled", "job_finished", "lease_lost"].map((c) => `refused: ${c}`),
  ...["queue_closing", "queue_not_empty"].map((code) => `refused: ${code}`),
  ...["parallel step failed", "unawaited step failed", "step repeated", "rich step replayed"],
  ...["value left out", "earlier attempt's list sent"],
  ...["deployment", "rename", "queue retired", "move from a paused queue", "move skipped a job"],
  ...["queued job", "dead job", "queued follower", "dead follower"].map((job) => `moved ${job}`),
  ...["moved done job", "moved cancelled job", "moved job with steps", "abandoned move finished"],
  ...["job started during its group's cancel", "job stopped by its group's cancel"],
  ...["backlog in order", "rate used", "concurrency used", "killer stopped"],
  ...["maxLength reached", "refused: queue_full", "job started on a drained instance"],
  ...["sleep", "event", "jobs"].map((type) => `${type} wait ended`),
  ...["event wait timed out", "refused: wait_timed_out", "refused: event_reused", "long sleep"],
  ...["contest replayed", "child done", "child dead", "child refused", "parent waits again"],
  ...["child cancelled with its parent", "schedule made at run time"],
  ...["lower priority passed", "tenants took turns"],
  ...["debounced send merged", "debounced job behind a started one"],
  ...["perTenant", "shared"].flatMap((name) => [
    `${name} concurrency reached`,
    `${name} rate reached`,
  ]),
  ...["lost wake-up", "killed worker", "distant job"].map((what) => `${what} in an idle queue`),
  ...["job stored as claimed", "child stored as claimed", "job ran in a request"],
  "queue fell idle",
  ...["full call", "call under a limit", "call with order keys", "calls merged"],
  ...["halved", "halved after a back-off", "halved after a lost lease", "job failed alone"],
  ...["instant", "large"].map((job) => `${job} job on an instance at rest`),
  ...["undone and dead", "undone and cancelled", "dead undo_failed", "undo tried again"],
  ...["queued", "running"].map((state) => `${state} job cancelled with steps to undo`),
  ...["step finished during a cancel", "step under way ran again before the undos"],
  ...["undone after its child", "undone ahead of its followers", "moved job being undone"],
  ...["failed undo redriven", "done under new keys"],
  ...["verdict: stopped", "lease ended after a shutdown"],
];

let tally;
beforeAll(async () => {
  tally = await runSeeds(0, SCHEDULES, undefined, { givesWay: true });
}, 3_600_000);

test(`the promises hold in ${SCHEDULES} schedules`, () => {
  expect(tally.failures).toEqual([]);
  expect(tally.passed).toBe(SCHEDULES);
  expect(EVENTS.filter((event) => !(tally.seen[event] >= 5))).toEqual([]);
});

test("a seed gives the same schedule in any process, and no two seeds give one", async () => {
  const { fingerprints } = tally;
  expect(new Set(Object.values(fingerprints)).size).toBe(20);
  for (const seed of Object.keys(fingerprints).toReversed())
    expect(await fingerprintOf(planOf(Number(seed))), seed).toBe(fingerprints[seed]);
});
