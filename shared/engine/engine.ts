import { Batches } from "../base/batches.js";
import { systemClock, type Clock } from "../base/clock.js";
import { Signals } from "../base/signals.js";
import { Tasks } from "../base/tasks.js";
import type { App } from "../model/app.js";
import type { History, Sums } from "../model/activity.js";
import type { Handler } from "../model/definition.js";
import type { HostSettings, Log } from "../model/host.js";
import type { Job } from "../model/job.js";
import type { Namespace } from "../model/namespace.js";
import type { Queue } from "../model/queue.js";
import type { KnownFamily } from "../model/tally.js";
import type { Row, Store } from "../storage/store.js";
import { QueueState } from "./queue-state.js";
import type { Starter } from "./starter.js";

/** A committed change to a job. `before` is missing for an insert, and `after` for a removal. */
export interface JobChange {
  queue: Queue;
  before: Job | undefined;
  after: Job | undefined;
}

/** How webhook queues deliver, where the platform can send webhooks. */
export interface Webhooks {
  handler: (engine: Engine, queue: Queue) => Handler;
  /** Whether they may call private addresses. */
  allowPrivate: boolean;
}

export interface EngineOptions {
  readonly app: App;
  readonly store: Store;
  readonly host: HostSettings;
  readonly webhooks?: Webhooks;
  readonly clock?: Clock;
  /** Uniform in [0, 1), with at least 32 bits that cannot be guessed. */
  readonly random?: () => number;
}

/** One instance of an app: its definitions, its storage, and all that it keeps in memory. */
export interface Engine extends EngineOptions {
  readonly clock: Clock;
  readonly random: () => number;
  readonly startedAt: number;
  /** The changes made by this instance, under `jobTopic`, the queue's name and `EVERY_JOB`. */
  readonly changes: Signals<JobChange>;
  /** Groups the storage calls that are made at the same time. */
  readonly batches: Batches;
  /** The namespace's row, as it was last read. */
  namespace?: { value: Namespace; readAt: number };
  /** Each queue as it was last read, by name. */
  readonly settings: Map<string, { queue: Queue; readAt: number }>;
  /** By storage name. */
  readonly queues: Map<string, QueueState>;
  /** The calls from the host that are under way. */
  readonly invocations: Set<Invocation>;
  /** For each Storage queue, the invocation under which its jobs start. */
  readonly runners: Map<string, Invocation>;
  readonly attempts: Set<RunningAttempt>;
  /** The jobs here that have been interrupted before, by holder, from their claim to their outcome. */
  readonly interrupted: Map<string, { isLastChance: boolean }>;
  /** By `familyKey`. See records/known-family.ts. */
  readonly families: Map<string, KnownFamily>;
  /** The limiters' rows as this instance last saw them. See `Copies` in records/documents.ts. */
  readonly limiterRows: Map<string, { row: Row | undefined; seenAt: number }>;
  /** For each shared limit, the queue whose turn it last was. */
  readonly turns: Map<string, string | undefined>;
  /** About how much memory the large payloads of running jobs take. */
  payloadBytes: number;
  /** The queues that wait for others to free memory, first come first, and what each needs. */
  readonly memoryWaits: Map<QueueState, { bytes: number; until: number }>;
  /** Says to look again: to a scheduler and its wake-ups by `QueueState.id`, and to a parent that stays by `familyKey`. */
  readonly news: Signals<void>;
  /** What has been counted and not yet saved. `armed` is set until a flush has ended. */
  readonly activity: {
    histories: Map<string, History>;
    requests: Sums;
    armed: boolean;
    saving: Promise<void>;
  };
  /** Settles once retired queues have been looked for under this code. */
  inventory?: Promise<void>;
  /** For each topic, the patterns of the queues bound at run time, as read under the token in the topic's row. */
  readonly bindings: Map<
    string,
    Map<string, { token: string; readAt: number; patterns: string[] }>
  >;
  /** Whether the schedules that have left the code have been marked so. */
  removedSchedulesNoted: boolean;
  /** The next tick of any schedule, as this instance last saw it, and the last for which it sent a wake-up. */
  readonly ticks: { nextAt: number; wokenFor: number };
  /** Once set, no more jobs start. */
  stopping: boolean;
}

/** One call from the host. It lasts until every job that it started has ended. */
export interface Invocation {
  engine: Engine;
  log: Log;
  startedAt: number;
  tasks: Tasks;
  /** The Storage queue whose message it holds. */
  wakeQueue?: string;
  /** Set if a caller waits for it. It then runs one job at most, and is never a runner. */
  isRequest?: boolean;
  /** Starts what its jobs make due. Without one, those get wake-ups. */
  starter?: Starter;
}

/** An attempt, as the rest of its instance sees it. */
export interface RunningAttempt {
  readonly queue: Queue;
  readonly job: Job;
  /** Whether it only waits for its time under a rate. */
  readonly isAsleep: boolean;
  /** Tells the handler that the process is about to end. It never rejects. */
  shutDown(): Promise<void>;
}

export const EVERY_JOB = "*";

/** A moved job keeps its id, so the id alone does not name a job. */
export function jobTopic({ storageName }: Queue, id: string): string {
  return `${storageName}/${id}`;
}

export function createEngine(options: EngineOptions): Engine {
  const { clock = systemClock, random = secureRandom } = options;
  return {
    ...options,
    clock,
    random,
    startedAt: clock.now(),
    changes: new Signals(clock),
    batches: new Batches(),
    settings: new Map(),
    queues: new Map(),
    invocations: new Set(),
    runners: new Map(),
    attempts: new Set(),
    interrupted: new Map(),
    families: new Map(),
    limiterRows: new Map(),
    turns: new Map(),
    payloadBytes: 0,
    memoryWaits: new Map(),
    news: new Signals(clock),
    activity: { histories: new Map(), requests: {}, armed: false, saving: Promise.resolve() },
    bindings: new Map(),
    removedSchedulesNoted: false,
    ticks: { nextAt: Infinity, wokenFor: 0 },
    stopping: false,
  };
}

/** What this instance keeps in memory about a queue. */
export function stateOf(engine: Engine, { name, storageName }: Queue): QueueState {
  const now = engine.clock.now();
  let state = engine.queues.get(storageName);
  if (!state) {
    // An instance that never hears of a queue again is not told when another deletes it.
    for (const [key, other] of engine.queues) if (other.isStale(now)) forgetQueue(engine, key);
    engine.queues.set(storageName, (state = new QueueState(name, token(engine))));
  }
  state.usedAt = now;
  return state;
}

/** Drops all that is kept in memory about a queue. */
export function forgetQueue(engine: Engine, storageName: string): void {
  engine.settings.delete(engine.queues.get(storageName)?.name ?? "");
  engine.queues.delete(storageName);
  engine.activity.histories.delete(storageName);
}

const entropy = new Uint32Array(1024);
let entropyLeft = 0;

function secureRandom(): number {
  if (entropyLeft === 0) entropyLeft = crypto.getRandomValues(entropy).length;
  return (entropy[--entropyLeft] as number) / 2 ** 32;
}

/** Random hex digits, a multiple of eight. */
export function token({ random }: Engine, digits = 16): string {
  let text = "";
  while (text.length < digits)
    text += Math.floor(random() * 2 ** 32)
      .toString(16)
      .padStart(8, "0");
  return text;
}

/** Has a queue's scheduler look again, if it is running. */
export function tell(engine: Engine, state: QueueState): void {
  state.hasNews = true;
  engine.news.emit(state.id);
}
