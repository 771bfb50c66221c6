import { bindQueues } from "../../shared/app/define-queue.js";
import { handleWakeUp } from "../../shared/app/wake-ups.js";
import { createManualClock, settle } from "../../shared/base/manual-clock.js";
import { toBytes } from "../../shared/base/text.js";
import { createEngine } from "../../shared/engine/engine.js";
import { webhooksFor } from "../../shared/features/webhooks/handler.js";
import { defineHooks } from "../../shared/features/webhooks/hooks.js";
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
 * With `random`, the store's pages are at times short or empty. With `settings`, it has webhooks.
 */
export function memoryApp(
  { routePrefix = "", hooks: hookOptions = undefined, ...options },
  start = "2031-03-01T00:00:00Z",
  random?: () => number,
  { clock = createManualClock(Date.parse(start)), settings = undefined } = {},
) {
  const store = createMemoryStore({ now: clock.now, random });
  /** What the instances draw from. It is seeded, so that a test takes the same course each time. */
  const chance = seeded(1);
  const logs: string[] = [];
  const log = { log: (line) => logs.push(line), warn: (line) => logs.push(line) };

  const base = routePrefix ? `/api/${routePrefix}` : "/api";
  const roleOf = (url) => {
    const path = `${new URL(url).pathname}/`;
    return ROLES.find((role) => AREAS[role].some((area) => path.startsWith(`${base}/${area}/`)));
  };

  /** A `fetch` and an `api` that call the routes of the engine that `engineOf` then gives. */
  function routesOf(engineOf) {
    async function fetch(url, init) {
      const request = new Request(url, init);
      const read = async () => new Uint8Array(await request.arrayBuffer());
      const { method, headers } = request;
      const server = serverFor(engineOf(), base, roleOf(url), ROLES, hooks);
      const reply = await server({ method, url: new URL(url), headers, read }, log);
      return new Response(reply.body, reply);
    }
    const prefixed = (url, init) => fetch(url.replace("/api", base), init);
    return { fetch, api: apiAt(ORIGIN, {}, prefixed) };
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
            (error) => (app.failures.push(error), logs.push(String(error))),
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
    /** What invocations threw to the host. */
    failures: [],
    roleOf,
    /** The instance that serves `api` and gets the wake-ups. A test may put another here. */
    engine: undefined,
    ...routesOf(() => app.engine),
    deploy(next, own?) {
      app.engine = app.addInstance(next, own).engine;
      bindQueues(app.engine);
    },
    /**
     * Another instance on the same storage, which runs the same code unless `code` is given. `own`
     * replaces options of its engine.
     */
    addInstance(code?, own = {}) {
      const engine = createEngine({
        app: code ? defineApp(code, HOST) : app.engine.app,
        webhooks: settings && webhooksFor(settings),
        ...{ host: HOST, store, clock, random: chance, ...own },
      });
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
    /** Makes a rig's `until`, which looks again each time that `pass` has let time go by. */
    polling:
      (pass, defaultTimeout) =>
      async (check, { timeout = defaultTimeout, interval = 50 } = {}) => {
        for (const end = clock.now() + timeout; clock.now() < end; await pass(interval)) {
          const value = await check();
          if (value) return value;
        }
        throw new Error(`Still not true after ${timeout} ms: ${check}`);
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
  const hooks = settings && defineHooks(hookOptions, app.engine.app, settings);
  return app;
}
