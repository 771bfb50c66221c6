import Heap from "tinyqueue";
import { z } from "zod";
import { systemClock } from "../base/clock.js";
import { describeIssues } from "../base/errors.js";
import { settle } from "../base/manual-clock.js";
import { createScope, type Scope } from "../base/scope.js";
import type { Uninferred } from "../base/value-types.js";
import { aFunction, CommonSettings, Seconds } from "../model/settings.js";
import { createRunner, type Entry, type MemoryJob, type RunOutcome } from "./runner.js";

export interface MemoryQueueOptions<Message> {
  /** The most handlers running at once. Default: 1, which runs messages in the order added. */
  workers?: number;
  messages?: readonly Message[];
  /** With `false`, nothing runs before `start()`. Default: `true`. */
  autoStart?: boolean;
  /** Failed attempts before a message is given up. Default: 1. */
  attempts?: number;
  /** The wait after a failed attempt. Default: doubles from 2 s to at most 1 h, with jitter. */
  backoffSeconds?: number | ((attempt: number) => number);
  /** Fails an attempt that takes longer, and aborts its signal. Default: no limit. */
  timeoutSeconds?: number;
  /** Gets each message that is given up. */
  deadLetterQueue?: { add: (message: Uninferred<Message>) => unknown };
}

/** Each event, with what its listeners are given. */
export interface MemoryQueueEvents<Message, Result> {
  processed: [result: Result, message: Message];
  /** An attempt failed, and another will follow. */
  retry: [retry: { message: Message; error: unknown; attempt: number; delaySeconds: number }];
  /** A message was given up. `error` is what its last attempt threw. */
  error: [error: unknown, message: Message];
  /** The last message has ended, retries included. */
  finished: [];
}

type Listening<Message, Result> = <Name extends keyof MemoryQueueEvents<Message, Result>>(
  event: Name,
  listener: (...values: MemoryQueueEvents<Message, Result>[Name]) => void,
) => MemoryQueue<Message, Result>;

export interface MemoryQueue<Message, Result> {
  /** The messages that have not ended: waiting, running or due for a retry. */
  readonly size: number;
  add: (message: Message) => MemoryQueue<Message, Result>;
  start: () => MemoryQueue<Message, Result>;
  /** Lets running handlers end, and keeps the other messages until `start()`. */
  stop: () => MemoryQueue<Message, Result>;
  /** Resolves once the queue is empty, or has come to rest after `stop()`; at once if it is so. */
  nextStop: () => Promise<void>;
  on: Listening<Message, Result>;
  off: Listening<Message, Result>;
}

const Options = CommonSettings.pick({ workers: true, attempts: true, timeoutSeconds: true }).extend(
  {
    messages: z.array(z.unknown()).optional(),
    autoStart: z.boolean().optional(),
    backoffSeconds: z.union([Seconds, aFunction()], "must be seconds or a function").optional(),
    deadLetterQueue: z.looseObject({ add: aFunction() }, "must be a memory queue").optional(),
  },
);

/** Handlers that never wait would otherwise keep timers, I/O and painting from their turn. */
const YIELD_EVERY_MS = 10;

/** `scope` is the async context in which the message was added. It runs in that one. */
type Waiting<Message> = Entry<Message> & { place: number; scope: Scope };

/** A queue in this process. Its messages end with the process. */
export function createMemoryQueue<Message, Result>(
  handler: (message: Message, job: MemoryJob) => Result | Promise<Result>,
  options: MemoryQueueOptions<Message> = {},
): MemoryQueue<Message, Result> {
  type Events = MemoryQueueEvents<Message, Result>;
  const { error: wrong } = z
    .object({ handler: aFunction(), options: Options })
    .safeParse({ handler, options });
  if (wrong)
    throw new Error(`The memory queue is wrongly defined. ${describeIssues(wrong.issues)}`);

  const { workers = 1, autoStart = true, deadLetterQueue } = options;
  const run = createRunner(handler, options);
  const ready = new Heap<Waiting<Message>>([], (a, b) => a.place - b.place);
  /** Messages that wait for a time. A stopped queue holds no timer for them. */
  const delayed = new Map<Waiting<Message>, { runAt: number; cancel?: () => void }>();
  const listeners: { [Name in keyof Events]: Set<(...values: Events[Name]) => void> } = {
    processed: new Set(),
    retry: new Set(),
    error: new Set(),
    finished: new Set(),
  };
  const stopWaiters: (() => void)[] = [];
  let state: "new" | "started" | "stopped" = autoStart ? "started" : "new";
  let added = 0;
  let size = 0;
  let working = 0;
  let yieldedAt = Date.now();

  function emit<Name extends keyof Events>(event: Name, ...values: Events[Name]): void {
    for (const listener of [...listeners[event]]) isolated(() => listener(...values));
  }

  function listenersOf<Name extends keyof Events>(event: Name): (typeof listeners)[Name] {
    if (Object.hasOwn(listeners, event)) return listeners[event];
    const names = Object.keys(listeners).join(", ");
    throw new Error(`A memory queue has no event "${event}". It has ${names}.`);
  }

  function hire(): void {
    if (state !== "started" || working >= workers) return;
    working++;
    // Not at once, so that listeners chained after `add` hear of it.
    void Promise.resolve().then(work);
  }

  async function work(): Promise<void> {
    for (let entry; state === "started" && (entry = ready.pop());) {
      const current = entry;
      await current.scope(async () => conclude(current, await run(current)));
      if (Math.abs(Date.now() - yieldedAt) < YIELD_EVERY_MS) continue;
      await settle();
      yieldedAt = Date.now();
    }
    working--;
    releaseWaiters();
  }

  function conclude(entry: Waiting<Message>, outcome: RunOutcome<Result>): void {
    const { message } = entry;
    if (outcome.type === "later" || outcome.type === "retry") {
      delay(entry, outcome.runAt);
      if (outcome.type === "later") return;
      const { error, attempt, delaySeconds } = outcome;
      return emit("retry", { message, error, attempt, delaySeconds });
    }
    size--;
    if (outcome.type === "done") emit("processed", outcome.result, message);
    else giveUp(message, outcome.error);
    if (size === 0) emit("finished");
  }

  function giveUp(message: Message, error: unknown): void {
    if (deadLetterQueue) isolated(() => deadLetterQueue.add(message));
    else if (listeners.error.size === 0) console.error("A memory queue gave up a message.", error);
    emit("error", error, message);
  }

  function delay(entry: Waiting<Message>, runAt: number): void {
    const due = (): void => {
      delayed.delete(entry);
      ready.push(entry);
      hire();
    };
    const cancel = state === "started" ? systemClock.after(runAt - Date.now(), due) : undefined;
    delayed.set(entry, { runAt, cancel });
  }

  function releaseWaiters(): void {
    if (working > 0 || (size > 0 && state !== "stopped")) return;
    for (const resolve of stopWaiters.splice(0)) resolve();
  }

  const queue: MemoryQueue<Message, Result> = {
    get size() {
      return size;
    },
    add(message) {
      size++;
      ready.push({ message, place: added++, scope: createScope() });
      hire();
      return queue;
    },
    start() {
      if (state === "started") return queue;
      state = "started";
      for (const [entry, { runAt }] of delayed) delay(entry, runAt);
      for (let i = Math.min(workers, ready.length); i > 0; i--) hire();
      return queue;
    },
    stop() {
      state = "stopped";
      for (const { cancel } of delayed.values()) cancel?.();
      releaseWaiters();
      return queue;
    },
    nextStop: () =>
      new Promise((resolve) => {
        stopWaiters.push(resolve);
        releaseWaiters();
      }),
    on(event, listener) {
      listenersOf(event).add(listener);
      return queue;
    },
    off(event, listener) {
      listenersOf(event).delete(listener);
      return queue;
    },
  };
  for (const message of options.messages ?? []) queue.add(message);
  return queue;
}

/** As with an `EventTarget`, a listener's throw is an uncaught error and stops nothing else. */
function isolated(call: () => unknown): void {
  try {
    call();
  } catch (error) {
    queueMicrotask(() => {
      throw error;
    });
  }
}
