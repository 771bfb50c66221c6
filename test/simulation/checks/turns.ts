/** Which job was claimed, among those that had waited long enough for every instance to know of them. */
import { moveOf, type Job } from "../engine.js";
import type { Entry, Ledger, Run } from "./ledger.js";

/** The settings' cache, and then the time between two reads of the index. */
const KNOWN_MS = 2600;

/** A tenant that waits may see another start this many jobs on one instance. */
const MOST_IN_A_ROW = 2;

/** A queue hears that another has waited for a shared limit only once that one has asked. */
const ASKED_MS = 8000;

/** Jobs that were chosen together are claimed side by side, within the time of this many storage calls. */
const BESIDE_CALLS = 20;

const rankOf = ({ lane = "3" }: Job) => "130".indexOf(lane[0]);

const isReady = ({ job }: Entry) =>
  job.state === "queued" && !job.blocked && !job.isSuspended && !moveOf(job);

/** A writer that met a fault may never have sent the wake-up, and then the job waits for the sweep. */
const mayBeUnheardOf = ({ queue, changedAt, changedBy }: Entry) =>
  queue !== "pull" && (!changedBy.alive || changedBy.stalledUntil >= changedAt);

/** A tenant's turn may go to a job that then proves to have expired, or must be put off. */
const isFruitless = ({ job }: Entry) =>
  job.state === "cancelled" || (job.state === "queued" && job.interruptions > 0);

export function checkTurn(ledger: Ledger, run: Run) {
  const { world } = ledger;
  const { entry, instance } = run;
  const { plan } = world;
  // A tenant at its own limit is rightly passed.
  if (!plan.turns || world.limits.perTenant || entry.queue === "side") return;
  const slackMs = KNOWN_MS + world.skewMs + 20 * plan.latencyMs;
  // A fault can hold up one claim while a later one goes through.
  const isSteadySince = (time: number) => instance.stalledUntil < time - slackMs;
  const waitedSince = (time: number, other: Entry) =>
    isReady(other) &&
    !mayBeUnheardOf(other) &&
    // A queue with no backlog reads no index, so it learns of a job only from its wake-up.
    !world.isWokenLate(other.job.id, time - slackMs) &&
    Math.max(other.job.runAt, other.changedAt) < time - slackMs;
  const isLimited = ledger.limits.alwaysSince(entry.queue, world.now - slackMs);
  const isContended = isLimited || entry.queue === "pull" || plan.workers === 1;
  if (!isContended || !isSteadySince(world.now) || world.caller.late) return;
  const { id } = entry.job;
  const rank = rankOf(entry.job);
  const others = ledger.stored().filter((other) => other.storageName === entry.storageName);
  /** Breaks the promise unless one of these jobs proves to have been chosen with this one. */
  const expectTaken = (jobs: Entry[], promise: string) => {
    const wasTaken = jobs.map((other) => watch(ledger, run, other));
    world.clock.after(BESIDE_CALLS * plan.latencyMs, () => {
      const isExcused = !instance.alive || !isSteadySince(run.claimedAt);
      world.check(isExcused || wasTaken.some((test) => test()), promise, id);
    });
  };

  const waiting = others.filter((other) => waitedSince(world.now, other));
  for (const other of waiting.filter(({ job }) => rankOf(job) < rank)) {
    // Two consumers choose side by side, and a limit may then grant only the later one. That may happen once.
    const sincePassedMs = world.now - (other.passedAt ??= world.now);
    if (entry.queue === "pull" && isLimited && sincePassedMs <= BESIDE_CALLS * plan.latencyMs)
      continue;
    expectTaken([other], "a higher priority starts first");
  }
  if (waiting.some(({ job }) => rankOf(job) > rank)) world.count("lower priority passed");

  if (world.calm && plan.focus === "turns" && world.limits.shared) {
    const rivals = ledger.stored().filter((other) => waitedSince(world.now - ASKED_MS, other));
    world.check(
      !rivals.some(({ job }) => rankOf(job) < rank),
      "priority holds across a shared limit",
      id,
    );
  }

  const claims = [...ledger.runs.values()].filter(
    (other) => other.entry.storageName === entry.storageName && rankOf(other.entry.job) === rank,
  );
  const first = claims.filter((other) => other.instance === instance).at(-1 - MOST_IN_A_ROW);
  if (!first || !isSteadySince(first.claimedAt)) return;
  const served = new Set(
    claims.slice(claims.indexOf(first)).map((other) => other.entry.job.tenant),
  );
  if (served.size > 1) return world.count("tenants took turns");
  const peers = others.filter(({ job }) => rankOf(job) === rank);
  for (const other of peers)
    if (isFruitless(other) && other.changedAt >= first.claimedAt) served.add(other.job.tenant);
  const passed = peers.filter((other) => waitedSince(first.claimedAt, other));
  for (const tenant of new Set(passed.map(({ job }) => job.tenant))) {
    const own = peers.filter((other) => other.job.tenant === tenant && isReady(other));
    if (!served.has(tenant)) expectTaken(own, "tenants take turns");
  }
}

/**
 * Gives a test of whether a job that waits now has since been taken, other than by a later choice of
 * the run's own instance. A lease counts from the choice, except that consumers choose side by side.
 */
function watch(ledger: Ledger, run: Run, other: Entry) {
  const { job } = other;
  const known = ledger.runs.size;
  return () => {
    const claim = [...ledger.runs.values()].slice(known).find(({ entry }) => entry === other);
    if (claim?.instance === run.instance && other.queue !== "pull")
      return claim.firstLeaseEnd <= run.firstLeaseEnd;
    return other.job !== job || !ledger.stored().includes(other);
  };
}
