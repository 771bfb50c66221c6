/** A memory app behind real HTTP, for the tests of the dashboard, the client and the commands. */
import type { IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { beforeEach, onTestFinished } from "vitest";
import { systemClock } from "../../shared/base/clock.js";
import { needsKey } from "../../shared/http/roles.js";
import { countOutcomes } from "../../shared/records/activity.js";
import { listen } from "./listen.js";
import { memoryApp } from "./memory-app.js";
import { messagingCalls } from "./messaging.js";

/** Serves a `memoryApp`. With `key`, it demands that function key as a host does. */
export async function serve(app, key?: string) {
  let rule;
  const unanswered = new Set();
  const url = await listen(async (request, response) => {
    unanswered.add(response.once("close", () => unanswered.delete(response)));
    const { method, headers } = request;
    const role = app.roleOf(url + request.url);
    if (!role) return response.writeHead(404).end();
    if (key && needsKey(role) && headers["x-functions-key"] !== key)
      return response.writeHead(401).end();
    const fault = rule?.(request);
    if (fault === "down") return response.destroy();
    if (typeof fault === "number") return response.writeHead(fault).end();
    const body = method === "GET" ? undefined : await buffer(request).catch(() => null);
    if (body === null) return;
    const reply = await app.fetch(url + request.url, { method, headers, body });
    if (typeof fault === "function") await fault();
    if (fault) return response.destroy();
    response.writeHead(reply.status, Object.fromEntries(reply.headers));
    response.end(Buffer.from(await reply.arrayBuffer()));
  });
  return {
    url,
    /** It calls the routes directly, so it needs no key and meets no fault. */
    api: app.api,
    logs: app.logs,
    hangUp: () => unanswered.forEach((response) => response.destroy()),
    /**
     * `next` is asked about each request. It may give "down" to hang up, a status to answer in place
     * of the app, "lost" to drop the app's reply, or a function to await before dropping it.
     */
    fault: (next?: (request: IncomingMessage) => unknown) => void (rule = next),
  };
}

/** The system's clock, but its timers are never early, and none fires after `stop` or the test. */
export function realClock() {
  let running = true;
  const stop = () => void (running = false);
  onTestFinished(stop);
  function after(ms, callback) {
    const at = Date.now() + ms;
    const fire = () => {
      if (Date.now() < at) cancel = systemClock.after(1, fire);
      else if (running) callback();
    };
    let cancel = systemClock.after(ms, fire);
    return () => cancel();
  }
  return { now: systemClock.now, after, stop };
}

/** A served app that runs in real time. `settings` are its app settings. Without `triggers`, no job runs. */
export async function servedApp(code, { key = undefined, settings = {}, triggers = true } = {}) {
  const app = memoryApp(code, undefined, undefined, { clock: realClock(), settings });
  const served = await serve(app, key);
  /** Ends the instance at once, and starts another on the same storage, with `next` if given. */
  function restart(next?) {
    if (app.engine.clock !== app.clock) app.engine.clock.stop();
    served.hangUp();
    const host = { ...app.engine.host, gathers: true };
    app.deploy(next, { clock: realClock(), host });
    countOutcomes(app.engine);
  }
  restart();
  if (triggers) app.listen();
  return { ...served, ...messagingCalls(() => app.api), restart };
}

/** A new `servedApp` for each test, of the code that `codeOf` gives. */
export function useServedApp(codeOf, options?) {
  const app = {} as Awaited<ReturnType<typeof servedApp>>;
  beforeEach(async () => void Object.assign(app, await servedApp(codeOf(), options)));
  return app;
}
