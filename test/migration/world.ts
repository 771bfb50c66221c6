/** Instances of any version on one memory store, under a model of the host and a clock that the test moves. */
import { sleep } from "../../shared/base/clock.js";
import { createManualClock, settle } from "../../shared/base/manual-clock.js";
import { decodeRecord } from "../../shared/model/format.js";
import { createMemoryStore } from "../../shared/storage/memory.js";
import * as today from "../formats/engine.js";
import { startInstance } from "../formats/instance.js";
import { loadRelease } from "../formats/releases.js";
import { seeded } from "../support/seeded.js";

export const MINUTE = 60_000;
const MAX_DEQUEUE_COUNT = 5;
const builds = { today };

/** A job's payload has its `name`, and the `ms` for which its handler works whatever its signal says. It may name a step that it `failsIn`. */
export function createWorld(queues = [{ name: "work" }], seed = 1) {
  const random = seeded(seed);
  const clock = createManualClock(Date.parse("2031-03-01T00:00:00Z"));
  const store = createMemoryStore({ now: clock.now, random });
  const instances = [];
  const runs = [];
  const steps: string[] = [];
  const sleeping = (ms: number) => sleep(clock, Math.round(ms));

  async function poll(name: string) {
    const queue = store.queue(name);
    const listeners = instances.filter(({ triggers }) => triggers.has(name));
    if (listeners.length === 0) return;
    for (const message of await queue.receive(32, 600)) {
      const { triggers } = listeners[Math.floor(random() * listeners.length)];
      clock.after(600_000, () => poll(name));
      void triggers
        .get(name)(message)
        .then(
          () => queue.delete(message),
          async () => {
            if (message.dequeueCount < MAX_DEQUEUE_COUNT) {
              queue.setVisibleAt(message, clock.now() + 5000);
              return clock.after(5000, () => poll(name));
            }
            await store.queue(`${name}-poison`).send(message.text);
            await queue.delete(message);
          },
        );
    }
  }
  store.onSend((name, { visibleAt }) =>
    clock.after(visibleAt - clock.now() + 100, () => poll(name)),
  );

  // The timer stays with the oldest instance.
  let sweepMs = MINUTE;
  const tick = () => clock.after(sweepMs, () => (instances[0]?.sweep().catch(() => {}), tick()));
  tick();

  const world = {
    clock,
    store,
    random,
    runs,
    steps,
    sleep: sleeping,
    /** The `version` "today" is this code. `options` are those of `startInstance`. */
    start(version: string, options = {}) {
      const code = (builds[version] ??= loadRelease(version));
      async function handler(job) {
        const { name, ms, failsIn } = job.data;
        const run = { name, version, queue: job.queue, from: clock.now(), to: Infinity };
        runs.push(run);
        if (failsIn) await job.step(failsIn, () => Promise.reject(new RangeError(`No ${name}`)));
        await job.step("once", () => void steps.push(name));
        if (ms) await sleeping(ms);
        run.to = clock.now();
      }
      const app = { queues: queues.map((queue) => code.defineQueue({ ...queue, handler })) };
      const instance = startInstance(code, app, { store, clock, random, ...options });
      const { kill } = instance;
      instance.kill = () => (kill(), void instances.splice(instances.indexOf(instance), 1));
      instances.push(instance);
      for (const name of store.queueNames()) void poll(name);
      return instance;
    },
    /** Lets as much time pass as a call needs. */
    async until<T>(call: Promise<T>) {
      let isOver = false;
      void Promise.allSettled([call]).then(() => (isOver = true));
      for (await settle(); !isOver; await settle()) clock.fireNext();
      return call;
    },
    /** Lets time pass until the migration has ended. To save work, the sweep soon slows down. */
    async migrate() {
      await clock.advance(4 * MINUTE);
      sweepMs = 60 * MINUTE;
      for (let hours = 0; decodeRecord(store.table.peek("app", "namespace").fields).migration;) {
        if (++hours > 5) throw new Error("The migration has not ended.");
        await clock.advance(60 * MINUTE);
      }
      sweepMs = MINUTE;
    },
  };
  return world;
}
