/** The event loop and real time, which go on while a test runner's fake timers stand still. */

/** Fake timers replace the globals, and leave these alone. A browser has neither. */
const scheduler = globalThis.process?.getBuiltinModule?.("node:timers/promises")?.scheduler;
const { performance } = globalThis.process?.getBuiltinModule?.("node:perf_hooks") ?? globalThis;
const { setTimeout, clearTimeout } = globalThis;

/** Milliseconds from an arbitrary start. */
export function realNow(): number {
  return performance.now();
}

/** Calls back once after `ms`, which is under 24 days, and returns a function that cancels the call. */
export function afterRealTime(ms: number, callback: () => void): () => void {
  if (!scheduler) {
    const timer = setTimeout(callback, ms);
    return () => clearTimeout(timer);
  }
  const abort = new AbortController();
  scheduler.wait(ms, { signal: abort.signal }).then(callback, () => {});
  return () => abort.abort();
}

export function nextTurn(): Promise<void> {
  if (scheduler) return scheduler.yield();
  // Browsers hold a nested setTimeout back by 4 ms.
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.addEventListener("message", () => resolve(port1.close()));
    port1.start();
    port2.postMessage(null);
  });
}

/** Node's `nextTick`, unless it is missing or fake. Sinon's fakes have a `clock`, and Jest's older ones a `mock`. */
export function realNextTick(): ((callback: () => void) => void) | undefined {
  // eslint-disable-next-line @typescript-eslint/unbound-method
  const nextTick = globalThis.process?.nextTick;
  return !nextTick || "clock" in nextTick || "mock" in nextTick ? undefined : nextTick;
}
