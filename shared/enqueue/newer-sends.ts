/**
 * Keeps an old payload of a debounce key from running after a newer one. It can come back in two
 * ways: a client retries a send whose reply it lost, or an operator redrives a dead job. Each first
 * searches the key's jobs: a redrive for a later job, and a retry for one that has taken its send.
 * For that, a client numbers its sends, and a job keeps the highest number of each client.
 *
 * Both are rare, so a key keeps no row for them once its last job has ended. Instead the ids of its
 * jobs all end alike, and its ended jobs are picked out of their shard's indexes by that.
 */
import { all } from "../base/tasks.js";
import { digest } from "../base/text.js";
import { token, type Engine } from "../engine/engine.js";
import { partitionOf, shardOf, type Placement } from "../model/ids.js";
import { orderOf, type Debounced, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { scanShard, visitShard } from "../records/indexes.js";
import { readHead } from "../records/order-keys.js";
import { blockedRange, idOf, indexRange, rangeUntil, readJob } from "../records/rows.js";

/** What a client says of its send. */
export interface SendOrigin {
  /** Random, and the client's own. */
  client: string;
  /** Rises with each send of that client, and stays the same in a retry. */
  number: number;
  /** Set in a retry: about when the first try began, which says how far back to search. */
  firstTriedAt?: number;
}

const ENDING_DIGITS = 8;

/** How many clients a job remembers. The retry of an earlier one counts as a new send. */
const MOST_CLIENTS = 16;

/** How long a retry may have taken to arrive, as during a cold start. */
const TRANSIT_MS = 60_000;

function endingOf(job: Placement): string {
  return digest(orderOf(job) ?? "").slice(-ENDING_DIGITS);
}

/** Gives a random id the ending of its job's debounce key. */
export function debouncedId(randomId: string, job: Placement): string {
  return randomId.slice(0, -ENDING_DIGITS) + endingOf(job);
}

/** What a job keeps of the send that it has taken. `key` is that of an event or a follow-up. */
export function traceOf(
  engine: Engine,
  origin: SendOrigin | undefined,
  key: string | undefined,
): Pick<Debounced, "sendId" | "clients"> {
  if (!origin) return { sendId: key === undefined ? token(engine) : digest(key) };
  const { client, number } = origin;
  return { sendId: `${client}.${number}`, clients: [[client, number]] };
}

/** The last of these sends, which also remembers the clients of the others. They come oldest first. */
export function absorb(sends: Debounced[]): Debounced {
  const latest = new Map<string, number>();
  for (const [client, number] of sends.flatMap(({ clients = [] }) => clients)) {
    const highest = Math.max(number, latest.get(client) ?? 0);
    latest.delete(client);
    latest.set(client, highest);
  }
  const clients = latest.size > 0 ? [...latest].slice(-MOST_CLIENTS) : undefined;
  return { ...(sends.at(-1) as Debounced), clients };
}

/** Whether the send is a retry, and the job has taken it or a later send of its client. */
export function hasOvertaken({ debounce }: Job, origin: SendOrigin | undefined): boolean {
  if (origin?.firstTriedAt === undefined) return false;
  const { clients = [] } = debounce ?? {};
  return clients.some(([client, number]) => client === origin.client && number >= origin.number);
}

/** If the send is a retry, a job that has overtaken it. */
export async function findOvertaker(
  engine: Engine,
  queue: Queue,
  { input, origin }: { input: JobOfKey; origin?: SendOrigin },
): Promise<Snapshot | undefined> {
  if (origin?.firstTriedAt === undefined) return undefined;
  const since = origin.firstTriedAt - TRANSIT_MS;
  return findOfKey(engine, queue, input, since, (job) => hasOvertaken(job, origin));
}

/** Whether the job's debounce key has a later job. One that was cancelled before it ran does not count. */
export async function isSuperseded(engine: Engine, queue: Queue, job: Job): Promise<boolean> {
  if (!job.debounce) return false;
  const isNewer = ({ createdAt, state, runs }: Job): boolean =>
    createdAt > job.createdAt && (state !== "cancelled" || runs > 0);
  return (await findOfKey(engine, queue, job, job.createdAt, isNewer)) !== undefined;
}

type JobOfKey = Placement & { id: string };

/**
 * Searches the jobs of a debounce key that are unfinished, or have ended since some time. It reads
 * in the order that a job moves, from blocked to head to ended, so that none slips past.
 */
async function findOfKey(
  engine: Engine,
  queue: Queue,
  of: JobOfKey,
  since: number,
  test: (job: Job) => boolean,
): Promise<Snapshot | undefined> {
  const fits = (known?: Snapshot): boolean =>
    !!known && orderOf(known.job) === orderOf(of) && test(known.job);
  const firstOf = async (ids: string[]): Promise<Snapshot | undefined> => {
    for (const id of ids) {
      const known = await readJob(engine, queue, id);
      if (fits(known)) return known;
    }
    return undefined;
  };
  const rows = await scanShard(engine, queue, shardOf(of.id), blockedRange(of), Infinity);
  const blocked = await firstOf(rows.map(idOf).reverse());
  if (blocked) return blocked;
  const head = await readHead(engine, queue, of);
  return fits(head) ? head : firstOf(await endedIds(engine, queue, of, since));
}

/** The ids with this key's ending among the jobs that have ended since. Calls made together share one scan. */
function endedIds(engine: Engine, queue: Queue, of: JobOfKey, since: number): Promise<string[]> {
  const search = { ending: endingOf(of), since };
  const key = `ended ${partitionOf(queue, of.id)}`;
  return engine.batches.add<typeof search, string[]>(key, search, async (tickets) => {
    const earliest = Math.min(...tickets.map(({ item }) => item.since));
    const found = new Map(tickets.map(({ item }) => [item.ending, [] as string[]]));
    const scans = (["done", "dead", "cancelled"] as const).map((state) => {
      // These indexes lie newest first.
      const range = { from: indexRange(state).from, to: rangeUntil(state, earliest - 1).from };
      return visitShard(engine, queue, shardOf(of.id), range, Infinity, (row) => {
        const id = idOf(row);
        found.get(id.slice(-ENDING_DIGITS))?.push(id);
      });
    });
    await all(scans);
    for (const { item, resolve } of tickets) resolve(found.get(item.ending) ?? []);
  });
}
