/**
 * The real engine on the memory store and a manual clock, laid out as on Flex Consumption: HTTP,
 * each queue's trigger and the shared trigger have `size` instances each, and the sweep has one.
 * It is seeded, so a run gives the same figures on any machine. Handlers and the engine take no CPU time.
 */
import { handleWakeUp } from "../../shared/app/wake-ups.js";
import { sleep } from "../../shared/base/clock.js";
import { settle } from "../../shared/base/manual-clock.js";
import { toBytes } from "../../shared/base/text.js";
import { defineQueue } from "../../shared/memory/index.js";
import { wakeQueueName } from "../../shared/notify/wake.js";
import { sweep } from "../../shared/operations/sweep/sweep.js";
import { range, sum } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { seeded } from "../support/seeded.js";

/** The host's `batchSize` and `newBatchThreshold`, which allow 24 invocations at once. */
const BATCH = 16;
const THRESHOLD = 8;
/** The host's least pause between polls, and the `maxPollingInterval` of host.json. */
const POLL_MS = 100;
const LONGEST_POLL_MS = 2000;
/** The `visibilityTimeout` of host.json. */
const REDELIVERY_MS = 5000;
const SWEEP_MS = 60_000;

export interface Run {
  queue: string;
  data: { ms: number; sentAt: number };
  tenant: string | undefined;
  priority: string;
  start: number;
  end?: number;
}

const noUsage = () => ({
  /** The engine's calls to storage. */
  requests: 0,
  /** The host's receives that found a message, and its deletes. */
  hostRequests: 0,
  /** Table entities that were read. A read that finds none counts as one. */
  scanned: 0,
  bytesRead: 0,
  /** Transactions that failed. */
  conflicts: 0,
});

const bytesOf = ({ fields }) => sum(Object.values<string>(fields).map(({ length }) => length));

/** A queue with no handler of its own gets one that records its run and takes `data.ms`. */
export function flexCluster(size: number, queues: Record<string, object>, code = {}) {
  const runs: Run[] = [];
  /** What callers and triggers saw go wrong. Storage never fails here, so there should be nothing. */
  const failures: string[] = [];
  let usage = noUsage();
  let ended = 0;

  async function work({ queue, data, tenant, priority }) {
    const run: Run = { queue, data, tenant, priority, start: clock.now() };
    runs.push(run);
    await sleep(clock, data.ms);
    run.end = clock.now();
    ended++;
  }
  const defined = Object.entries(queues).map(([name, options]) =>
    defineQueue({ name, handler: work, ...options }),
  );
  const app = memoryApp({ ...code, queues: defined });
  const { clock, store } = app;
  const random = seeded(3);
  const log = { log() {}, warn: (line) => void failures.push(String(line)) };

  /** Half of a storage call, which takes 10 ms on average. */
  const travel = () => sleep(clock, 3 + Math.floor(5 * random()));

  const metered = (service, onReply?) =>
    new Proxy(service, {
      get:
        (target, method) =>
        async (...values) => {
          usage.requests++;
          await travel();
          try {
            const reply = await target[method](...values);
            onReply?.(method, reply);
            return reply;
          } catch (error) {
            usage.conflicts++;
            throw error;
          } finally {
            await travel();
          }
        },
    });
  const remote = {
    table: metered(store.table, (method, reply) => {
      if (method === "commit" || method === "delete") return;
      const rows = reply?.items ?? (reply?.fields ? [reply] : []);
      usage.scanned += Math.max(1, rows.length);
      usage.bytesRead += sum(rows.map(bytesOf));
    }),
    blobs: metered(store.blobs),
    queue: (name) => metered(store.queue(name)),
  };
  const host = { ...app.engine.host, gathers: true, pollingSeconds: LONGEST_POLL_MS / 1000 };
  const newInstance = () => app.addInstance(undefined, { host, store: remote });

  /** One instance of a queue trigger. Its polls back off while they find nothing, as the host's do. */
  function listen(owner: string | undefined) {
    const queue = store.queue(wakeQueueName(app.engine.app.namespace, owner));
    let engine;
    let open = 0;
    let emptyPolls = 0;
    let isFull = false;

    async function deliver(message) {
      engine ??= newInstance().engine;
      await travel();
      try {
        await handleWakeUp(engine, owner, { ...message, bytes: toBytes(message.text) }, log);
        usage.hostRequests++;
        await travel();
        await queue.delete(message);
      } catch (error) {
        failures.push(String(error));
        queue.setVisibleAt(message, clock.now() + REDELIVERY_MS);
      }
      if (--open > THRESHOLD || !isFull) return;
      isFull = false;
      await poll();
    }

    async function poll() {
      const messages = await queue.receive(BATCH, 86_400);
      if (messages.length === 0) {
        const backoff = emptyPolls && POLL_MS * 2 ** (emptyPolls - 1) * (0.8 + 0.4 * random());
        emptyPolls++;
        return void clock.after(Math.round(Math.min(POLL_MS + backoff, LONGEST_POLL_MS)), poll);
      }
      usage.hostRequests++;
      emptyPolls = 0;
      open += messages.length;
      isFull = open > THRESHOLD;
      messages.forEach(deliver);
      if (!isFull) clock.after(10, poll);
    }
    clock.after(Math.floor(LONGEST_POLL_MS * random()), poll);
  }
  for (const owner of [undefined, ...Object.keys(queues)]) range(size).forEach(() => listen(owner));

  const sweeper = newInstance().engine;
  function sweepNow() {
    clock.after(SWEEP_MS, sweepNow);
    sweep(sweeper, log).catch((error) => failures.push(String(error)));
  }
  sweepNow();

  const fronts = range(size).map(newInstance);

  /** Lets time pass until `check` holds or `seconds` are over, and says which. */
  async function until(check: () => boolean, seconds = 600) {
    const end = clock.now() + 1000 * seconds;
    for (await settle(); !check() && clock.now() < end; await settle()) {
      const at = clock.nextTimerAt();
      while (clock.nextTimerAt() === at) clock.fireNext();
    }
    return check();
  }

  async function finish<T>(promise: Promise<T>) {
    let isOver = false;
    promise.finally(() => (isOver = true)).catch(() => {});
    if (!(await until(() => isOver))) throw new Error("A request has had no answer in 600 s.");
    return promise;
  }

  /** Makes an HTTP request of any instance. */
  async function call(method: string, path: string, body?) {
    const reply = await fronts[Math.floor(size * random())]!.api.call(method, path, body);
    if (reply.status >= 500) failures.push(reply.text);
    else if (reply.status >= 400 && reply.status !== 429) throw new Error(reply.text);
    return reply;
  }

  return {
    runs,
    failures,
    call,
    until,
    finish,
    now: clock.now,
    sleep: (ms: number) => sleep(clock, ms),
    pass: (seconds: number) => finish(sleep(clock, 1000 * seconds)),
    /** Lets time pass until so many runs have ended. */
    untilEnded: (count: number, seconds?: number) => until(() => ended >= count, seconds),
    batch: (queue: string, items: object[]) => call("POST", `/queues/${queue}/batch`, items),
    /** Makes `count` requests at an even pace, and gives their replies. */
    stream: <T>(count: number, perSecond: number, send: (n: number) => Promise<T>) =>
      finish(
        Promise.all(
          range(count).map((n) => sleep(clock, (1000 * n) / perSecond).then(() => send(n))),
        ),
      ),
    /** What has been used since the last call. */
    takeUsage() {
      const taken = usage;
      usage = noUsage();
      return taken;
    },
  };
}

export type FlexCluster = ReturnType<typeof flexCluster>;
