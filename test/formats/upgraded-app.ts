/** Today's code on recorded storage, with a stand-in for the host on a manual clock. */
import { createManualClock, settle } from "../../shared/base/manual-clock.js";
import { webhooksFor } from "../../shared/features/webhooks/handler.js";
import { defineTheApp } from "./app.js";
import * as code from "./engine.js";
import { startInstance } from "./instance.js";
import { loadRecording } from "./recording.js";

/** `createStore` is given the app's clock. The queue "old-name" has become "new-name". */
export async function openRecording(version: string, recording, createStore) {
  const clock = createManualClock(recording.now);
  const store = createStore(clock);

  /** Each handler that ran to its end, in order. */
  const runs = [];
  /** Each step whose work was done. */
  const worked: { data: string; step: string }[] = [];
  const options = defineTheApp(code, {
    version,
    clock,
    lastQueue: "new-name",
    work: ({ data }, step) => void worked.push({ data, step }),
    finish(job, seen) {
      const { id, queue, key, orderKey, tenant, priority, attempt, idempotencyKey } = job;
      const { headers, contentType, data, bytes } = job;
      const labels = { id, queue, key, orderKey, tenant, priority, attempt, idempotencyKey };
      runs.push({ ...labels, headers, contentType, data, bytes, ...seen, at: clock.now() });
      return "upgraded";
    },
  });

  /** The clock stands still while any request is under way. */
  const requests = new Set<Promise<unknown>>();
  function around(call) {
    const request = call().finally(() => requests.delete(request));
    requests.add(request);
    return request;
  }
  const webhooks = webhooksFor({ QUAYSIDE_ALLOW_PRIVATE_WEBHOOKS: "true" });
  const handler = (engine, queue) => (job) => around(() => webhooks.handler(engine, queue)(job));

  // Azurite's clock cannot skip, so each message that has a trigger waits on the app's clock instead.
  const failures = [];
  function deliverAt(visibleAt: number, queue: string, message) {
    if (!instance.triggers.has(queue)) return store.queue(queue).send(message.text);
    const deliver = () => instance.triggers.get(queue)(message);
    clock.after(visibleAt - clock.now(), () => deliver().catch((error) => failures.push(error)));
  }
  const queue = (name: string) => ({
    ...store.queue(name),
    async send(text: string, seconds = 0) {
      const message = { id: crypto.randomUUID(), insertedAt: clock.now(), text };
      await deliverAt(clock.now() + seconds * 1000, name, message);
    },
  });
  const instance = startInstance(code, options, {
    store: { ...store, queue },
    clock,
    around,
    webhooks: { ...webhooks, handler },
  });
  for (const message of await loadRecording(store, recording))
    await deliverAt(message.visibleAt, message.queue, message);

  /** Fires timers and delivers messages until `isDone`, or until the next is due after `end`. */
  async function work(end: number, isDone = () => false) {
    for (;;) {
      await settle();
      if (failures.length > 0) throw failures.shift();
      if (requests.size > 0) await Promise.allSettled(requests);
      else if (isDone() || (clock.nextTimerAt() ?? Infinity) > end) return;
      else await clock.advance(Math.max(0, clock.nextTimerAt() - clock.now()));
    }
  }

  /** Lets as much time pass as a call needs. */
  async function finish<T>(call: Promise<T>) {
    let isDone = false;
    void Promise.allSettled([call]).then(() => (isDone = true));
    await work(clock.now() + 600_000, () => isDone);
    return call;
  }

  /** Lets time pass with no sweep. */
  async function skip(seconds: number) {
    const end = clock.now() + seconds * 1000;
    await work(end);
    await clock.advance(end - clock.now());
  }

  /** Runs the app, with a sweep each minute, until `check` no longer throws. */
  async function eventually(check: () => unknown) {
    await skip(1);
    for (let minute = 0; ; minute++) {
      try {
        return await check();
      } catch (error) {
        if (minute === 15) throw error;
      }
      await finish(instance.sweep());
      await skip(60);
    }
  }

  const api = (...request) => finish(instance.api(...request));
  return { store, api, runs, worked, skip, eventually };
}
