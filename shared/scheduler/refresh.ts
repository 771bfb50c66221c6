/**
 * Decides when an instance reads the `queued` index, and how much of it, and brings its list of due
 * jobs up to date.
 *
 * A new lane's wake-up can be stuck behind thousands of others. So the first job with a priority or a
 * tenant, or the first resumed parent that needs a wake-up, sets a flag in the queue's record. From
 * then on, an instance with waiting jobs reads the first few jobs of each lane about once a second,
 * and leaves a lane to other instances when they prove to be serving it. Other queues pay nothing for
 * lanes.
 */
import { sleep } from "../base/clock.js";
import { MAX } from "../base/limits.js";
import { all } from "../base/tasks.js";
import { EVERY_RANK, type DueJobs } from "../engine/due-jobs.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { orderAt, type Lane } from "../engine/lane-list.js";
import { shardOf } from "../model/ids.js";
import { rankOf } from "../model/lanes.js";
import { callSize, hasLimits, type Queue } from "../model/queue.js";
import { joinLane } from "../model/transitions.js";
import { tend } from "../outbox/tend.js";
import { commit } from "../records/commit.js";
import { scanShards } from "../records/indexes.js";
import { idOf, indexRange, laneRange, readJobs, timeOf } from "../records/rows.js";
import { GAP, PAGE_JOBS, rangeOfRanks, readDue, type IndexRead } from "./due-index.js";
import { askLimiter, parkPacedTenants } from "./limiter.js";
import { stopOf, type Stop } from "./stop.js";

/** The least time between two reads for jobs that have arrived. */
export const ARRIVALS_MS = 250;

/** How soon a new lane is noticed. With many lanes, a new tenant's turn is further off anyway. */
const NEW_LANE_MS = 1000;
const MS_PER_LANE = 20;

/** A job can reach the index this long after its `runAt`, as a large batch is being stored. */
const STORING_MS = 1000;
const STALE_MS = 60_000;

/** After this many jobs in a row that others had taken, reading the index again is cheaper. */
const MOST_MISSES = 8;

/** The least that is read of a lane in a shard. Where every instance reads, that is all. */
const FEW_JOBS = 4;

/** The longest that one refresh spends on delayed jobs that have fallen due. */
const FILING_MS = 1500;

export const INDEX_RETRY_MS = 250;

/** The longest pause of an instance that has lost a job to another. */
const STEP_BACK_MS = 100;

/** With more lanes than this, reading all the tenants' limiters is cheaper than asking for each. */
const MANY_LANES = 64;

/** When the index may next be read for jobs that have arrived. */
export function arrivalsAt({ read }: DueJobs): number {
  return read.at + Math.min(Math.max(ARRIVALS_MS, 4 * read.lanes), 2 * NEW_LANE_MS);
}

/** Reads what `planRead` calls for. If that is the whole index, `nextAt` is when more will fall due. */
export async function readIfDue(
  engine: Engine,
  queue: Queue,
  max: number,
): Promise<Stop & { nextAt?: number }> {
  const state = stateOf(engine, queue);
  const { due } = state;
  const now = engine.clock.now();
  const isPull = queue.kind === "pull";
  const hasLeader = hasLimits(queue) && !isPull;
  const perCall = callSize(queue);
  // A pause that has ended may have parked jobs that the limiter knows nothing of.
  if (hasLeader && state.revision !== queue.record.revision) due.isExpired = true;
  state.revision = queue.record.revision;
  // With no backlog under a limit, nothing waits that the wake-ups at hand could pass.
  const mustWait = hasLeader
    ? due.size > due.list.woken || state.leads
    : due.size >= max * perCall || hasLimits(queue);
  const plan = planRead(due, now, perCall, !!queue.record.hasLanes && mustWait);
  if (plan === 0) return {};
  // A read would list mostly the jobs that are being claimed here.
  if (!isPull && due.hasTaken && due.upcoming(perCall).unread)
    return { stoppedBy: "index", retryAt: now + INDEX_RETRY_MS };
  if (typeof plan === "object") {
    if (queue.batch) return {};
    if (now >= due.lostAt + STEP_BACK_MS) await refreshLane(engine, queue, plan, max);
    else {
      due.lostAt = -Infinity;
      await sleep(engine.clock, Math.floor(STEP_BACK_MS * engine.random()));
    }
    return {};
  }
  if (plan < EVERY_RANK) return (await refreshDue(engine, queue, plan), {});

  const hasNews = due.more;
  // The news may be that another instance has freed a tenant's slot.
  if (hasNews) due.unpark();
  // These are cleared before the read, so that one that is set during the read outlasts it.
  due.more = due.isExpired = false;
  // A consumer asks only to learn whose turn it is.
  if (hasLeader ? hasNews || !state.leads : hasLimits(queue) && queue.record.hasLanes) {
    const stop = stopOf(await askLimiter(engine, queue, { intent: "reads" }));
    if (stop.stoppedBy) return stop;
  }
  const nextAt = await refreshDue(engine, queue, plan);
  if (due.parked.size === 0 && due.read.lanes > MANY_LANES) await parkPacedTenants(engine, queue);
  return { nextAt };
}

/**
 * What to read before the next start: one lane, or the lanes whose rank is below a number, so 0 for
 * nothing. `mayBeOutrun` says whether jobs that this instance has not heard of may have to go first.
 */
function planRead(due: DueJobs, now: number, perCall: number, mayBeOutrun: boolean): Lane | number {
  const { read } = due;
  const age = now - read.at;
  const { jobs, unread } = due.upcoming(perCall);
  const [first] = jobs;
  if (!first && unread?.name.endsWith(GAP)) {
    // The turn has come to lanes that the last read skipped, so the next read begins with them.
    due.list.hadTurn(unread.name);
    return EVERY_RANK;
  }
  if (due.usesIndex) {
    const hasMore = due.more || (!!first && due.list.lane(first.lane).unread.length > 0);
    const wasStoring = !!first && first.order > read.at - STORING_MS && age > STORING_MS;
    const isDoubtful = wasStoring || age > STALE_MS || read.missesInARow >= MOST_MISSES;
    const isDue = first?.isListed && jobs.length === perCall ? isDoubtful : now >= arrivalsAt(due);
    if (due.isExpired || unread || (hasMore && isDue)) return EVERY_RANK;
  }
  const next = first?.lane ?? unread?.name;
  if (!mayBeOutrun || next === undefined) return unread ?? 0;
  // A read costs about a request for each lane, so with many lanes it also waits for some starts.
  if (age > Math.max(NEW_LANE_MS, MS_PER_LANE * read.lanes) && read.starts >= read.lanes / 4 - 2)
    return EVERY_RANK;
  return (now - due.probedAt > NEW_LANE_MS && rankOf(next)) || (unread ?? 0);
}

/** Reads the first lane of which a batch handler's next call lacks jobs. One shard may not fill a call. */
export async function readFirstLane(engine: Engine, queue: Queue): Promise<void> {
  const { unread: lane } = stateOf(engine, queue).due.upcoming(callSize(queue));
  if (!lane || lane.name.endsWith(GAP)) return;
  const shards = new Set([...lane.unread, ...lane.jobs.map(({ id }) => shardOf(id))]);
  await refreshLane(engine, queue, lane, callSize(queue), [...shards]);
}

/** Reads a lane's share of the `wanted` jobs. The shard is any one unless given, so that instances seldom choose the same jobs. */
function refreshLane(
  engine: Engine,
  queue: Queue,
  lane: Lane,
  wanted: number,
  shards = [lane.unread[Math.floor(engine.random() * lane.unread.length)] as string],
): Promise<void> {
  const others = lane.unread.filter((shard) => !shards.includes(shard));
  const { due } = stateOf(engine, queue);
  const share = Math.ceil(wanted / due.list.ring(lane.rank).length);
  const pageJobs = Math.min(Math.max(share, FEW_JOBS), Math.max(PAGE_JOBS, callSize(queue)));
  return due.refresh(
    ({ name }) => name === lane.name,
    async () => {
      const { jobs, unread } = await readDue(engine, queue, pageJobs, laneRange(lane.name), shards);
      const left = unread.size > 0 ? [...others, ...shards] : others;
      return { jobs, unread: new Map(left.length > 0 ? [[lane.name, left]] : []) };
    },
  );
}

/** Reads the lanes below a rank. Returns when more will fall due with no wake-up to say so. */
function refreshDue(engine: Engine, queue: Queue, ranks: number): Promise<number> {
  return engine.batches.share(`due ${queue.storageName}`, async () => {
    const { due } = stateOf(engine, queue);
    // No trigger runs for a pull queue, so its consumers take back its expired leases.
    let nextAt = queue.kind === "pull" ? await reclaimExpired(engine, queue) : Infinity;
    const at = engine.clock.now();
    const read = async (): Promise<IndexRead> => {
      const found = await readLanes(engine, queue, ranks, pageSize(queue, due, at));
      const lanes = new Set(found.jobs.map(({ lane }) => lane)).size;
      if (ranks === EVERY_RANK)
        due.read = { at, nextAt: found.nextAt, lanes, starts: 0, missesInARow: 0 };
      due.probedAt = at;
      nextAt = Math.min(nextAt, found.nextAt);
      return found;
    };
    try {
      await due.refresh(({ rank }) => rank < ranks, read);
    } catch (error) {
      due.more = true;
      throw error;
    }
    return nextAt;
  });
}

/** A leader reads about twice what it has started since its last read. */
function pageSize(queue: Queue, { usesIndex, read }: DueJobs, now: number): number {
  // One receive may take more than a page of a single lane.
  if (queue.kind === "pull") return queue.record.hasLanes ? MAX.receiveJobs : PAGE_JOBS;
  if (!usesIndex) return FEW_JOBS;
  // A lane's jobs may all lie in one shard. Those of the plain lane are spread.
  if (queue.batch)
    return Math.max(PAGE_JOBS, Math.ceil(queue.batch.size / (queue.record.hasLanes ? 1 : 4)));
  if (!hasLimits(queue)) return PAGE_JOBS;
  const starts = now - read.at > STALE_MS ? PAGE_JOBS / 4 : read.starts;
  return Math.min(FEW_JOBS + 2 * starts, PAGE_JOBS);
}

/** A delayed job is filed by its time alone. Once due, it is moved to its lane to wait its turn. */
async function readLanes(
  engine: Engine,
  queue: Queue,
  ranks: number,
  firstPageJobs: number,
): Promise<IndexRead> {
  const until = engine.clock.now() + FILING_MS;
  for (let pageJobs = firstPageJobs; ; pageJobs = Math.max(pageJobs, PAGE_JOBS)) {
    const found = await readDue(engine, queue, pageJobs, rangeOfRanks(ranks));
    const moves = (await readJobs(engine, queue, found.fallenDue)).map((known) =>
      commit(engine, queue, { id: known.job.id, known, decide: joinLane }),
    );
    const moved = (await all(moves)).flatMap((outcome) => outcome.current ?? []);
    if (found.hasMoreFallenDue && moved.length > 0 && engine.clock.now() < until) continue;
    for (const known of moved) {
      const { id, lane, runAt, state, isResumed } = known.job;
      if (state === "queued" && lane && !found.unread.has(lane))
        found.jobs.push({ id, lane, order: orderAt(runAt, isResumed), known });
    }
    stateOf(engine, queue).due.more ||= found.hasMoreFallenDue;
    return found;
  }
}

/** Returns when the next lease ends. */
async function reclaimExpired(engine: Engine, queue: Queue): Promise<number> {
  const rows = (await scanShards(engine, queue, indexRange("running"), PAGE_JOBS)).flat();
  const now = engine.clock.now();
  const expired = rows.filter((row) => timeOf(row) <= now);
  const jobs = await readJobs(engine, queue, expired.map(idOf));
  await all(jobs.map((known) => tend(engine, queue, known)));
  return Math.min(...rows.map(timeOf).filter((end) => end > now));
}
