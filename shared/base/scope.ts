/** Keeps the async context of one job, such as an `AsyncLocalStorage` store, from all others. */
import { processWide } from "./process-wide.js";

/** Missing in a browser, which has no async context. */
const hooks = globalThis.process?.getBuiltinModule?.("node:async_hooks");

/** Says whether it takes charge of a rejection that nothing handled. */
type RejectionHandler = (reason: unknown) => boolean;

const shared = processWide("scope", () => ({
  handlers: hooks && new hooks.AsyncLocalStorage<RejectionHandler | undefined>(),
  /** The attempt whose step the code runs in. */
  steps: hooks && new hooks.AsyncLocalStorage<object>(),
  listening: false,
}));

/** Runs `work` in the scope's context. */
export type Scope = <T>(work: () => T) => T;

/** A context that starts as the caller's. What is entered in it is not seen outside it. */
export function createScope(onRejection?: RejectionHandler): Scope {
  const { handlers } = shared;
  if (!hooks || !handlers) return (work) => work();
  const resource = new hooks.AsyncResource("quayside");
  // Before version 24, Node tells promises apart only once some store is in use. Until then, a
  // store that a job enters after an `await` would land on a context that all jobs share.
  return (work) => resource.runInAsyncScope(() => handlers.run(onRejection, work));
}

/** Runs a step's function, so that `isInStep` can tell. */
export function runInStep<T>(attempt: object, work: () => T): T {
  return shared.steps ? shared.steps.run(attempt, work) : work();
}

export function isInStep(attempt: object): boolean {
  return shared.steps?.getStore() === attempt;
}

/** From now on, offers each unhandled rejection to its scope. The others end the process as ever. */
export function watchRejections(): void {
  if (!shared.handlers || shared.listening) return;
  shared.listening = true;
  process.on("unhandledRejection", (reason) => {
    if (shared.handlers?.getStore()?.(reason)) return;
    if (process.listenerCount("unhandledRejection") === 1) throw reason;
  });
}
