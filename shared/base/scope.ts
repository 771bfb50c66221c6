/** Keeps the async context of one job, such as an `AsyncLocalStorage` store, from all others. */
import { processWide } from "./process-wide.js";

/** Missing in a browser, which has no async context. */
const hooks = globalThis.process?.getBuiltinModule?.("node:async_hooks");

/** Says whether it takes charge of a rejection that nothing handled. */
type RejectionHandler = (reason: unknown, promise: unknown) => boolean;

const shared = processWide("scope", () => ({
  handlers: hooks && new hooks.AsyncLocalStorage<RejectionHandler | undefined>(),
  /** The step that the code runs in. */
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

/** A browser knows this only until the function's first `await`. */
let runningStep: object | undefined;

/** Runs a step's function, so that `currentStep` can tell. */
export function runInStep<T>(step: object, work: () => T): T {
  if (shared.steps) return shared.steps.run(step, work);
  const outer = runningStep;
  try {
    runningStep = step;
    return work();
  } finally {
    runningStep = outer;
  }
}

export function currentStep(): object | undefined {
  return shared.steps ? shared.steps.getStore() : runningStep;
}

/** Has a function run in the caller's context, whoever calls it. */
export function inThisContext<Values extends unknown[], Result>(
  work: (...values: Values) => Result,
): (...values: Values) => Result {
  return hooks ? hooks.AsyncResource.bind(work) : work;
}

/** From now on, offers each unhandled rejection to its scope. The others end the process as ever. */
export function watchRejections(): void {
  if (!shared.handlers || shared.listening) return;
  shared.listening = true;
  process.on("unhandledRejection", (reason, promise) => {
    if (shared.handlers?.getStore()?.(reason, promise)) return;
    if (process.listenerCount("unhandledRejection") === 1) throw reason;
  });
}
