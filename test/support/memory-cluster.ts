import { shutDown } from "../../shared/app/shutdown.js";
import { handleWakeUp } from "../../shared/app/wake-ups.js";
import { sleep } from "../../shared/base/clock.js";
import { toBytes } from "../../shared/base/text.js";
import { wakeQueueName } from "../../shared/notify/wake.js";
import { StorageError } from "../../shared/storage/store.js";
import { memoryApp } from "./memory-app.js";

/** The host's `batchSize` and `newBatchThreshold`: the invocations at once for one Storage queue. */
const PLACES = 24;

/**
 * A `memoryApp` whose jobs run on several instances, which take the wake-ups in turn. Storage calls
 * take `latencyMs()`, and a message takes `deliveryMs` to find an instance. Move `clock` to run it.
 * With `likeAzure`, instances gather their work, and a wake-up that storage failed is delivered again.
 */
export function memoryCluster(
  code,
  {
    instances = 1,
    latencyMs = () => 5,
    deliveryMs = 0,
    webhooks = undefined,
    likeAzure = false,
  } = {},
) {
  const app = memoryApp(code);
  const { clock, store } = app;
  const counts = { requests: 0 };
  let turn = 0;

  function start() {
    const instance = { alive: true, listening: true, open: new Map(), blockedUntil: 0 };
    const own = {
      now: clock.now,
      after(ms, callback) {
        const fire = () => {
          if (instance.blockedUntil > clock.now())
            cancel = clock.after(instance.blockedUntil - clock.now(), fire);
          else if (instance.alive) callback();
        };
        let cancel = clock.after(ms, fire);
        return () => cancel();
      },
    };
    const slow = (service) =>
      new Proxy(service, {
        get:
          (target, name) =>
          async (...values) => {
            counts.requests++;
            await sleep(own, latencyMs());
            return target[name](...values);
          },
      });
    const slowStore = {
      table: slow(store.table),
      blobs: slow(store.blobs),
      queue: (name) => slow(store.queue(name)),
    };
    const host = { ...app.engine.host, gathers: likeAzure };
    const added = app.addInstance(undefined, { host, store: slowStore, clock: own, webhooks });
    return Object.assign(instance, added, { clock: own });
  }

  async function poll(name) {
    const queue = store.queue(name);
    const owner = [...app.engine.app.queues.keys()].find(
      (q) => wakeQueueName("quayside", q) === name,
    );
    while (queue.nextVisibleAt() <= clock.now()) {
      const free = cluster.instances.filter(
        ({ listening, open }) => listening && (open.get(name) ?? 0) < PLACES,
      );
      if (free.length === 0) return;
      const { engine, open } = free[turn++ % free.length];
      open.set(name, (open.get(name) ?? 0) + 1);
      const received = queue.receive(1, 86_400).then(async ([message]) => {
        try {
          await handleWakeUp(engine, owner, { ...message, bytes: toBytes(message.text) }, app.log);
          await queue.delete(message);
        } catch (error) {
          if (!likeAzure || !(error instanceof StorageError)) throw error;
          queue.setVisibleAt(message, clock.now() + 5000);
          clock.after(5000, () => poll(name));
        }
      });
      void received.finally(() => (open.set(name, open.get(name) - 1), poll(name)));
    }
  }
  store.onSend((name, message) => {
    const visibleAt = message.visibleAt + deliveryMs;
    store.queue(name).setVisibleAt(message, visibleAt);
    clock.after(visibleAt - clock.now(), () => poll(name));
  });

  const cluster = {
    app,
    api: app.api,
    clock,
    counts,
    instances: Array.from({ length: instances }, start),
    /** The instance dies, after a shutdown if it is `told`, and a new one takes its place. */
    async replace(instance, { told = true } = {}) {
      instance.listening = false;
      if (told) await app.until(shutDown(instance.engine));
      instance.alive = false;
      cluster.instances.splice(cluster.instances.indexOf(instance), 1, start());
      for (const name of store.queueNames()) void poll(name);
    },
    /** The instance's host stops listening, as on Flex when it sees no messages, and a new one starts. */
    drain(instance) {
      instance.listening = false;
      cluster.instances.push(start());
    },
  };
  return cluster;
}
