/** What a run asks of storage for its waits: it stores the new ones, and turns those that have ended into steps. */
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { isComplete, type Tally } from "../model/family.js";
import type { Job, Step, StoredJson, Wait } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { beginWaits, changeWait, endWaits, waitOf } from "../model/waits.js";
import { requireQueue } from "../records/queues.js";
import {
  cancelIfUnwanted,
  collectOutcomes,
  familyOf,
  openTally,
  redriveChild,
  sendChildren,
} from "./children.js";
import type { Lease } from "./lease.js";
import type { Steps } from "./steps.js";

export interface Run {
  engine: Engine;
  queue: Queue;
  lease: Lease;
  steps: Steps;
}

/** A wait as the handler called it. */
export interface WaitRequest extends Pick<Wait, "name" | "type" | "until"> {
  children?: { queue: string; count: number; list?: string };
}

/** A request that fails goes to `onFailure`, and does not hold up the others. */
export async function storeWaits<Request extends WaitRequest>(
  run: Run,
  requests: Request[],
  onFailure: (request: Request, error: unknown) => void,
): Promise<void> {
  const { engine, lease, steps } = run;
  const left = new Set(requests);
  const each = async <T>(
    work: (run: Run, request: Request) => Promise<T | undefined>,
  ): Promise<T[]> => {
    const results = [...left].map((request) =>
      work(run, request).catch((error: unknown) => {
        left.delete(request);
        onFailure(request, error);
      }),
    );
    return (await all(results)).flatMap((result) => result ?? []);
  };
  const names = requests.map(({ name }) => name);
  const [name = ""] = names;
  const added = await each(newWait);
  // Children are sent only once their list is stored.
  if (added.some(({ unsent }) => unsent))
    await steps.note(name, { edit: (job) => beginWaits(job, added) });
  const collected = await each(followChildren);
  const edit = (job: Job, now: number): Job =>
    endWaits(beginWaits(job, added), names, collected, now);
  if (edit(lease.job, engine.clock.now()) !== lease.job) await steps.note(name, { edit });
}

async function newWait(
  { engine, lease, steps }: Run,
  { name, type, until, children }: WaitRequest,
): Promise<Wait | undefined> {
  if (waitOf(lease.job, name)) return undefined;
  if (!children) return { name, type, until };
  await steps.persist(() => requireQueue(engine, children.queue));
  const list = (await steps.store(children.list)) as StoredJson;
  // The request lives as long as the run, and the list may be large.
  children.list = undefined;
  return { name, type, unsent: { ...children, list, from: 0 } };
}

/** Sends what is yet to be sent. Returns the wait's step if all the children have ended. */
async function followChildren(
  { engine, queue, lease, steps }: Run,
  { name, children }: WaitRequest,
): Promise<Step | undefined> {
  const wait = waitOf(lease.job, name);
  if (!children || !wait) return undefined;
  const { unsent, redrives, endedAt } = wait;
  if (!unsent && !redrives && endedAt === undefined) return undefined;
  const family = familyOf(lease.job, name);
  const readTally = (): Promise<Tally> =>
    steps.persist(() => openTally(engine, queue, lease.job, wait));
  try {
    let rest: Partial<Wait> = {};
    if (unsent) {
      await readTally();
      rest = await steps.persist(() =>
        sendChildren(engine, queue, lease.job, name, unsent, children.queue),
      );
    }
    if (redrives) await steps.persist(() => redriveChild(engine, family));
    const tally = await readTally();
    const outcomes =
      isComplete(tally) && (await steps.persist(() => collectOutcomes(engine, family)));
    if (outcomes) return { name, at: tally.at, wait: "jobs", value: await steps.store(outcomes) };
    const edit = (job: Job): Job => {
      // The last child may have ended since the tally was read.
      const latest = waitOf(job, name)?.endedAt;
      return changeWait(job, name, {
        ...rest,
        redrives: undefined,
        endedAt: latest === endedAt ? undefined : latest,
      });
    };
    await steps.note(name, { edit });
    return undefined;
  } catch (error) {
    if (unsent) await cancelIfUnwanted(engine, queue, lease.job.id).catch(() => {});
    throw error;
  }
}
