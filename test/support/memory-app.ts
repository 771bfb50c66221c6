import { bindQueues } from "../../shared/app/define-queue.js";
import { handleWakeUp } from "../../shared/app/wake-ups.js";
import { createManualClock } from "../../shared/base/manual-clock.js";
import { toBytes } from "../../shared/base/text.js";
import { createEngine } from "../../shared/engine/engine.js";
import { serverFor } from "../../shared/http/index.js";
import { AREAS, ROLES } from "../../shared/http/roles.js";
import { defineApp } from "../../shared/model/app.js";
import { wakeQueueName } from "../../shared/notify/wake.js";
import { createMemoryStore } from "../../shared/storage/memory.js";
import { apiAt } from "./api.js";

const HOST = { timeoutSeconds: 600, pollingSeconds: 1, decodesMessages: false, development: false };

/**
 * An app on the memory store, with the real routes and a clock that the test moves. `deploy`
 * replaces its code and keeps its storage. Jobs run only during `advance`.
 */
export function memoryApp(options, start = "2031-03-01T00:00:00Z") {
  const clock = createManualClock(Date.parse(start));
  const store = createMemoryStore({ now: clock.now });
  const logs: string[] = [];
  const log = { log: (line) => logs.push(line), warn: (line) => logs.push(line) };

  async function serve(url, init) {
    const request = new Request(url, init);
    const address = new URL(url);
    const role = ROLES.find((name) => AREAS[name].includes(address.pathname.split("/")[2]));
    const read = async () => new Uint8Array(await request.arrayBuffer());
    const incoming = { method: request.method, url: address, headers: request.headers, read };
    const reply = await serverFor(app.engine, "/api", role, ROLES)(incoming, log);
    return new Response(reply.body, reply);
  }

  async function poll() {
    for (const owner of [undefined, ...app.engine.app.queues.keys()]) {
      const queue = store.queue(wakeQueueName("quayside", owner));
      for (let messages; (messages = await queue.receive(32, 600)).length > 0;) {
        for (const message of messages) {
          const delivery = { ...message, bytes: toBytes(message.text) };
          void handleWakeUp(app.engine, owner, delivery, log).then(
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
    engine: undefined,
    fetch: serve,
    api: apiAt("http://127.0.0.1", {}, serve),
    deploy(next) {
      app.engine = createEngine({ app: defineApp(next, HOST), host: HOST, store, clock });
      bindQueues(app.engine);
    },
    /** Lets time pass while the host polls its queues, five times a second. */
    async advance(seconds) {
      for (let step = 0; step < seconds * 5; step++) {
        await poll();
        await clock.advance(200);
      }
    },
    /** Lets time pass until a request that waits on the clock is answered. */
    async until(promise) {
      let settled = false;
      void promise.finally(() => (settled = true)).catch(() => {});
      while (!settled) await clock.advance(100);
      return promise;
    },
  };
  app.deploy(options);
  return app;
}
