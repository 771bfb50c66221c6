import { systemClock, type Clock } from "../base/clock.js";
import { Signals } from "../base/signals.js";
import type { App } from "../model/app.js";
import type { Handler } from "../model/definition.js";
import type { Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import type { Store } from "../storage/store.js";

/** What the engine must know of the host that runs it. */
export interface HostSettings {
  /** `functionTimeout`. Past it the host restarts the worker, with every job on it. */
  timeoutSeconds: number;
  /** `maxPollingInterval`. */
  pollingSeconds: number;
  /** Whether the host decodes messages from base64 before it delivers them. */
  decodesMessages: boolean;
  /** In development a failure's log line shows its message, which may quote the payload. */
  development: boolean;
}

/** A committed change to a job. `before` is missing for an insert, and `after` for a removal. */
export interface JobChange {
  queue: Queue;
  before: Job | undefined;
  after: Job | undefined;
}

/** One instance of an app: its definitions, its storage, and its sources of time and chance. */
export interface Engine {
  readonly app: App;
  readonly store: Store;
  readonly host: HostSettings;
  readonly clock: Clock;
  /** Uniform in [0, 1), with at least 32 bits that cannot be guessed. */
  readonly random: () => number;
  readonly startedAt: number;
  /** The changes made by this instance, under the job's id, the queue's name and `EVERY_JOB`. */
  readonly changes: Signals<JobChange>;
  /** Makes the handler of a webhook queue, where the platform can send webhooks. */
  readonly webhookHandler?: (engine: Engine, queue: Queue) => Handler;
  /** Once set, running jobs may finish but no more start. */
  stopping: boolean;
}

export const EVERY_JOB = "*";

export type EngineOptions = Pick<Engine, "app" | "store" | "host" | "webhookHandler"> &
  Partial<Pick<Engine, "clock" | "random">>;

export function createEngine(options: EngineOptions): Engine {
  const { clock = systemClock, random = secureRandom } = options;
  const changes = new Signals<JobChange>(clock);
  return { ...options, clock, random, changes, startedAt: clock.now(), stopping: false };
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
  while (text.length < digits) {
    text += Math.floor(random() * 2 ** 32)
      .toString(16)
      .padStart(8, "0");
  }
  return text;
}

/** State that a module keeps in memory, one value for each engine and key. */
export function perEngine<T>(create: (engine: Engine) => T): (engine: Engine, key?: string) => T {
  const engines = new WeakMap<Engine, Map<string, T>>();
  return (engine, key = "") => {
    let values = engines.get(engine);
    if (!values) engines.set(engine, (values = new Map<string, T>()));
    let value = values.get(key);
    if (value === undefined) values.set(key, (value = create(engine)));
    return value;
  };
}
