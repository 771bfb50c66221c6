import type { Counts, GroupStatus, JobStatus } from "../../../shared/model/api.js";
import { QuaysideError } from "../../../shared/client/error.js";
import { now, sleep } from "../../../shared/client/time.js";
import { held, type Transport } from "../../../shared/client/transport.js";
import { undoStateOf } from "../../../shared/client/undo-words.js";
import { describeStates, note, withProgress } from "../output.js";
import { describeChildren, describeWait } from "../waits.js";

export async function countGroup(
  transport: Transport,
  queue: string,
  group: string,
): Promise<Counts> {
  const path = ["queues", queue, "groups"];
  return (await transport<GroupStatus>({ method: "GET", path, query: { name: group } })).counts;
}

export const unfinished = ({ queued, running }: Counts): number => queued + running;
export const ended = ({ done, dead, cancelled }: Counts): number => done + dead + cancelled;

export function describeCounts(counts: Counts): string {
  return describeStates(counts, ["done", "dead", "cancelled", "running", "queued"]);
}

/** How long a log goes without a line of progress. */
const NOTE_SECONDS = 15;
const FIRST_SAMPLE_SECONDS = 3;

/** Says what these jobs wait for, once for each wait's name, and which are being undone. */
async function noteWaits(
  transport: Transport,
  queue: string,
  ids: string[],
  noted: Set<string>,
): Promise<void> {
  const reads = ids.map((id) =>
    transport<JobStatus>({ method: "GET", path: ["queues", queue, "jobs", id], retrySeconds: 0 }),
  );
  for (const read of await Promise.allSettled(reads)) {
    if (read.status === "rejected") continue;
    const job = read.value;
    if (job.undoing && !noted.has(job.id)) {
      noted.add(job.id);
      note(`Job ${job.id} is ${undoStateOf(job)}.`);
    }
    const name = job.waitingFor?.name;
    if (name === undefined || noted.has(name)) continue;
    noted.add(name);
    const children = job.children?.findLast((wait) => wait.name === name);
    const counts = children ? `: ${describeChildren(children)}` : "";
    note(`Job ${job.id} waits for ${describeWait(job)}${counts}.`);
  }
}

/** Polls a group until all of its jobs have ended or the time is up, and returns the last counts. */
export function waitForGroup(
  transport: Transport,
  queue: string,
  group: string,
  { expected, sampleIds, ordered, deadline }: WaitOptions,
): Promise<Counts> {
  return withProgress("Waiting", expected, async (progress) => {
    const started = now();
    let noted = started;
    let mayBeBlocked = ordered;
    let sampleAt = started + FIRST_SAMPLE_SECONDS;
    const notedWaits = new Set<string>();
    for (;;) {
      const asked = now();
      const counts = await countGroup(transport, queue, group);
      const left = deadline - now();
      if (unfinished(counts) > 0 && (now() >= sampleAt || left <= 0)) {
        sampleAt = now() + NOTE_SECONDS;
        await noteWaits(transport, queue, sampleIds, notedWaits);
      }
      if (unfinished(counts) === 0 || left <= 0) return counts;

      progress(ended(counts), describeCounts(counts), ended(counts) + unfinished(counts));
      if (!process.stderr.isTTY && now() - noted >= NOTE_SECONDS) {
        noted = now();
        note(`Waiting: ${describeCounts(counts)}.`);
      }
      if (mayBeBlocked && counts.dead > 0 && counts.running === 0) {
        mayBeBlocked = false;
        note("A dead job holds up the rest of its order key until it is redriven or discarded.");
      }
      // Counting reads the whole group, so polls thin out as the wait or the group grows.
      const pause = Math.max(0.25, Math.min(5, (now() - started) / 10), 3 * (now() - asked));
      await sleep(Math.min(pause, left));
    }
  });
}

interface WaitOptions {
  expected: number;
  sampleIds: string[];
  ordered: boolean;
  deadline: number;
}

const LOOKUPS_AT_ONCE = 8;

/**
 * A job stays in the group of the import that first sent it. This waits for those of `ids` that
 * are in another group, one by one, and adds them to `counts`.
 */
export function waitForEarlierJobs(
  transport: Transport,
  queue: string,
  group: string,
  { ids, counts, deadline }: { ids: Set<string>; counts: Counts; deadline: number },
): Promise<void> {
  const follow = async (id: string): Promise<void> => {
    for (;;) {
      const asked = now();
      const holdSeconds = Math.max(0, Math.min(25, Math.floor(deadline - asked)));
      const path = ["queues", queue, "jobs", id];
      const job = await transport<JobStatus>(held({ method: "GET", path }, holdSeconds));
      if (job.group === group) return;
      if (!["queued", "running"].includes(job.state) || holdSeconds === 0)
        return void counts[job.state]++;
      await sleep(Math.max(0, asked + 1 - now()));
    }
  };
  return withProgress("Checking earlier jobs", ids.size, async (progress) => {
    const next = ids.values();
    let checked = 0;
    const worker = async (): Promise<void> => {
      for (const id of next) {
        await follow(id).catch((error: unknown) => {
          // It was discarded meanwhile, or its retention ended.
          if (!(error instanceof QuaysideError && error.code === "unknown_job")) throw error;
        });
        progress(++checked);
      }
    };
    await Promise.all(Array.from({ length: LOOKUPS_AT_ONCE }, worker));
  });
}
