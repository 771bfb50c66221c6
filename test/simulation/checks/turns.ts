/** Which job was claimed, among those that had waited long enough for every instance to know of them. */
import type { Job } from "../engine.js";
import type { Entry, Ledger, Run } from "./ledger.js";

/** The settings' cache, and then the time between two reads of the index. */
const KNOWN_MS = 2600;

/** A tenant that waits may see another start this many jobs on one instance. */
const MOST_IN_A_ROW = 2;

/** A queue hears that another has waited for a shared limit only once that one has asked. */
const ASKED_MS = 8000;

const rankOf = ({ lane = "3" }: Job) => "130".indexOf(lane[0]);

export function checkTurn(ledger: Ledger, run: Run) {
  const { world } = ledger;
  const { entry, instance } = run;
  const { plan } = world;
  // A tenant at its own limit is rightly passed.
  if (!plan.turns || world.limits.perTenant || entry.queue === "side") return;
  const slackMs = KNOWN_MS + world.skewMs + 20 * plan.latencyMs;
  // A fault can hold up one claim while a later one goes through.
  const isSteadySince = (time: number) => instance.stalledUntil < time - slackMs;
  const waitedSince = (time: number, { job, changedAt }: Entry) =>
    job.state === "queued" &&
    !job.blocked &&
    !job.waitingFor &&
    !job.movingTo &&
    Math.max(job.runAt, changedAt) < time - slackMs;
  const isLimited = ledger.limits.alwaysSince(entry.queue, world.now - slackMs);
  const isContended = isLimited || entry.queue === "pull" || plan.workers === 1;
  if (!isContended || !isSteadySince(world.now)) return;
  const { id } = entry.job;
  const rank = rankOf(entry.job);
  // Jobs that were chosen together are claimed side by side.
  const { due } = instance.engine.queues.get(entry.storageName) ?? {};
  const isChosen = ({ job }: Entry) => due?.has(job.id) && !due.list.job(job.id);
  const others = ledger
    .stored()
    .filter((other) => other.storageName === entry.storageName && !isChosen(other));

  const waiting = others.filter((other) => waitedSince(world.now, other));
  world.check(!waiting.some(({ job }) => rankOf(job) < rank), "a higher priority starts first", id);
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
  // A tenant whose job is being claimed beside this one has had its turn.
  for (const other of ledger.stored())
    if (other.storageName === entry.storageName && isChosen(other)) served.add(other.job.tenant);
  const passed = others.find(
    (other) =>
      rankOf(other.job) === rank &&
      !served.has(other.job.tenant) &&
      waitedSince(first.claimedAt, other),
  );
  world.check(!passed, "tenants take turns", id);
}
