import { bindQueues } from "../../shared/app/define-queue.js";
import { handleWakeUp } from "../../shared/app/wake-ups.js";
import { createManualClock, settle } from "../../shared/base/manual-clock.js";
import { toBytes } from "../../shared/base/text.js";
import { createEngine } from "../../shared/engine/engine.js";
import { serverFor } from "../../shared/http/index.js";
import { AREAS, ROLES } from "../../shared/http/roles.js";
import { defineApp } from "../../shared/model/app.js";
import { wakeQueueName } from "../../shared/notify/wake.js";
import { createMemoryStore } from "../../shared/storage/memory.js";
import { apiAt } from "./api.js";
import { seeded } from "./seeded.js";

export const ORIGIN = "http://127.0.0.1";
const HOST = { timeoutSeconds: 600, pollingSeconds: 1, decodesMessages: false, development: false };

/**
 * An app on the memory store, with the real routes and a clock that the test moves. `deploy`
 * replaces its code and keeps its storage. Jobs run only during `advance`, or after `listen`.
 * With `random`, the store's pages are at times short or empty.
 */
export function memoryApp(options, start = "2031-03-01T00:00:00Z", random?: () => number) {
  const clock = createManualClock(Date.parse(start));
  const store = createMemoryStore({ now: clock.now, random });
  /** What the instances draw from. It is seeded, so that a test takes the same course each time. */
  const chance = seeded(1);
  const logs: string[] = [];
  const log = { log: (line) => logs.push(line), warn: (line) => logs.push(line) };

  /** A `fetch` and an `api` that call the routes of the engine that `engineOf` then gives. */
  function routesOf(engineOf) {
    async function fetch(url, init) {
      const request = new Request(url, init);
      const address = new URL(url);
      const role = ROLES.find((name) => AREAS[name].includes(address.pathname.split("/")[2]));
      const read = async () => new Uint8Array(await request.arrayBuffer());
      const incoming = { method: request.method, url: address, headers: request.headers, read };
      const reply = await serverFor(engineOf(), "/api", role, ROLES)(incoming, log);
      return new Response(reply.body, reply);
    }
    return { fetch, api: apiAt(ORIGIN, {}, fetch) };
  }

  async function poll() {
    const { engine } = app;
    for (const owner of [undefined, ...engine.app.queues.keys()]) {
      const queue = store.queue(wakeQueueName(engine.app.namespace, owner));
      for (let messages; (messages = await queue.receive(32, 600)).length > 0;) {
        for (const message of messages) {
          const delivery = { ...message, bytes: toBytes(message.text) };
          void handleWakeUp(engine, owner, delivery, log).then(
            () => queue.delete(message),
            (error) => logs.push(String(error)),
          );
        }
      }
    }
  }

  const app = {
    clock,
    store,
    log,
    logs,
    /** The instance that serves `api` and gets the wake-ups. A test may put another here. */
    engine: undefined,
    ...routesOf(() => app.engine),
    deploy(next) {
      app.engine = app.addInstance(next).engine;
      bindQueues(app.engine);
    },
    /** Another instance on the same storage, which runs the same code unless `code` is given. */
    addInstance(code?) {
      const definitions = code ? defineApp(code, HOST) : app.engine.app;
      const engine = createEngine({ app: definitions, host: HOST, store, clock, random: chance });
      return { engine, ...routesOf(() => engine) };
    },
    /** Lets time pass while the host polls its queues, five times a second. */
    async advance(seconds) {
      for (let step = 0; step < seconds * 5; step++) {
        await poll();
        await clock.advance(200);
      }
    },
    /** From now on, delivers each wake-up at the moment it is due, whatever moves the clock. */
    listen() {
      const pollFor = ({ visibleAt }) => clock.after(visibleAt - clock.now(), poll);
      for (const name of store.queueNames()) store.queue(name).messages().forEach(pollFor);
      store.onSend((_, message) => pollFor(message));
    },
    /** Lets time pass until a request that waits on the clock is answered. */
    async until(promise) {
      let settled = false;
      void promise.finally(() => (settled = true)).catch(() => {});
      for (await settle(); !settled;) await clock.advance(100);
      return promise;
    },
  };
  app.deploy(options);
  return app;
}
