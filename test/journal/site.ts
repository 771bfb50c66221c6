/** An app on the memory store whose one worker can crash, shut down or get new code. */
import { shutDown } from "../../shared/app/shutdown.js";
import { defineApp } from "../../shared/model/app.js";
import { memoryCluster } from "../support/memory-cluster.js";

const MINUTE_MS = 60_000;

/** `onRequest` is called as the worker begins each storage request. Time passes only in `pass`. */
export function openSite(queues, onRequest = () => {}) {
  const cluster = memoryCluster({ queues: [] }, { latencyMs: () => (onRequest(), 1) });
  const { app, api, clock, counts } = cluster;
  // A step may be kept waiting for longer than a real host allows.
  const host = { ...app.engine.host, timeoutSeconds: Infinity };
  const sweepSoon = () => clock.after(MINUTE_MS, () => (sweepSoon(), void api.sweep()));

  const site = {
    api,
    clock,
    counts,
    logs: app.logs,
    /** It has `alive`, and a `clock` whose timers end with it. */
    get worker() {
      return cluster.instances[0];
    },
    pass: (seconds) => clock.advance(seconds * 1000),
    /** Resolves after so many seconds on the clock, unless the worker ends first. */
    pause: (seconds) =>
      new Promise<void>((resolve) => site.worker.clock.after(seconds * 1000, resolve)),
    crash: () => void cluster.replace(site.worker, { told: false }),
    /** Resolves once the worker has been replaced, for which time must pass. */
    async beginShutdown() {
      site.worker.listening = false;
      await shutDown(site.worker.engine);
      site.crash();
    },
    deploy(queues) {
      app.deploy(undefined, { app: defineApp({ queues }, host), host });
      site.crash();
    },
  };
  site.deploy(queues);
  sweepSoon();
  return site;
}
