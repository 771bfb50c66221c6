/** What operators see of the shared limits, and can change in them. */
import { Refusal } from "../base/errors.js";
import { all } from "../base/tasks.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { LimitStatus, Rate } from "../model/api.js";
import { checkPrecondition, etagOf, type Precondition } from "../model/etags.js";
import {
  slotsInUse,
  withOverrides,
  type SharedLimit,
  type SharedLimiter,
} from "../model/limiter.js";
import type { Queue } from "../model/queue.js";
import type { LimitOverrides } from "../model/settings.js";
import { recentStarts, waitingQueues } from "../model/shared-line.js";
import { sendTake } from "../notify/wake.js";
import { editDocument, readDocument } from "../records/documents.js";
import { sharedAddress } from "../records/limiters.js";
import { listQueues } from "../records/queue-records.js";

interface LimitInUse {
  limit: SharedLimit;
  queues: Queue[];
}

/** The limits in the code, and those that declared queues still have after they left it. */
async function findLimits(engine: Engine): Promise<LimitInUse[]> {
  const queues = await listQueues(engine);
  const kept = queues.flatMap(({ sharedLimit }) =>
    sharedLimit ? [[sharedLimit.name, sharedLimit] as const] : [],
  );
  return [...new Map([...kept, ...engine.app.limits]).values()]
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .map((limit) => ({
      limit,
      queues: queues.filter((queue) => queue.sharedLimit?.name === limit.name),
    }));
}

async function requireLimit(engine: Engine, name: string): Promise<LimitInUse> {
  const found = (await findLimits(engine)).find(({ limit }) => limit.name === name);
  if (!found) throw new Refusal("unknown_limit", `There is no shared limit named ${quote(name)}.`);
  return found;
}

/** The present period's starts, and as many of the last one's as its overlap with the window suggests. */
function startsInWindow(limiter: SharedLimiter, rate: Rate, now: number): number {
  const { at, starts, before } = recentStarts(limiter, rate, now);
  const passed = Math.max(0, now - at) / (1000 * rate.perSeconds);
  return Math.min(rate.limit, Math.round(starts + before * (1 - passed)));
}

function statusOf({ limit, queues }: LimitInUse, limiter: SharedLimiter, now: number): LimitStatus {
  const { concurrency, rate } = withOverrides(limit, limiter);
  const names = queues.map(({ name }) => name);
  const waiting = waitingQueues(limiter, now).map(({ name }) => name);
  return {
    name: limit.name,
    etag: etagOf([concurrency, rate]),
    concurrency,
    rate,
    ownLimits: { concurrency: limit.concurrency, rate: limit.rate },
    running: concurrency && slotsInUse(limiter, now),
    started: rate && startsInWindow(limiter, rate, now),
    queues: names,
    waiting: names.filter((name) => waiting.includes(name)),
  };
}

async function readStatus(engine: Engine, found: LimitInUse): Promise<LimitStatus> {
  const limiter = await readDocument<SharedLimiter>(engine, sharedAddress(found.limit.name));
  return statusOf(found, limiter ?? { slots: {} }, engine.clock.now());
}

export async function listLimits(engine: Engine): Promise<LimitStatus[]> {
  return all((await findLimits(engine)).map((found) => readStatus(engine, found)));
}

export async function limitStatus(engine: Engine, name: string): Promise<LimitStatus> {
  return readStatus(engine, await requireLimit(engine, name));
}

/** The change is kept in the limiter's own row, so it holds from the next start on. */
export async function overrideLimit(
  engine: Engine,
  name: string,
  change: LimitOverrides,
  precondition: Precondition = {},
): Promise<LimitStatus> {
  const found = await requireLimit(engine, name);
  const status = await editDocument<SharedLimiter, LimitStatus>(
    engine,
    sharedAddress(name),
    (limiter = { slots: {} }) => {
      const value = { ...limiter, overrides: { ...limiter.overrides, ...change } };
      const now = engine.clock.now();
      const result = statusOf(found, value, now);
      checkPrecondition(
        precondition,
        `the limit "${name}"`,
        statusOf(found, limiter, now).etag,
        result.etag,
      );
      return { value, result };
    },
  );
  await all(found.queues.filter(({ paused }) => !paused).map((queue) => sendTake(engine, queue)));
  return status;
}
