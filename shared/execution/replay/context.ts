import { PermanentError } from "../../base/errors.js";
import { looseText } from "../../base/payload.js";
import type { JobContext, StepContext, StepOptions, WaitOptions } from "../../model/definition.js";
import { factsOf, showProgress, type Input } from "../job-facts.js";
import { runChildren } from "./child-waits.js";
import { sleep, waitForEvent } from "./events.js";
import { race } from "./race.js";
import type { Replay } from "./replay.js";
import type { RunLog } from "./run-log.js";
import { send } from "./sends.js";

/** The `job` that a handler is given. */
export function createContext(
  replay: Replay,
  log: RunLog,
  input: Input,
  onSignalRead: () => void,
): JobContext {
  const { engine, queue, lease, signal } = replay;
  let text: string | undefined;
  return {
    ...factsOf(queue, lease.job, input),
    get text() {
      return (text ??= looseText(input.payload));
    },
    get signal() {
      onSignalRead();
      return signal;
    },
    log: (...values) => log.write(values),
    progress: (value) => (replay.isProbe ? undefined : showProgress(lease, value)),
    step: (name: string, work: (context: StepContext) => unknown, options?: StepOptions) =>
      replay.steps.step(name, work as () => unknown, options) as Promise<never>,
    stepKey() {
      const step = replay.steps.current;
      if (!step) throw new PermanentError("Call job.stepKey() inside a step's function.");
      return step.key;
    },
    send: (name, target, item, options) =>
      send(replay, name, target, [{ ...options, data: item }], ([id = ""]) => ({
        id,
      })) as Promise<never>,
    sendMany: (name, target, items) =>
      send(replay, name, target, items, (ids) => ({ ids })) as Promise<never>,
    now: () => new Date(engine.clock.now()),
    sleep: (name, time) => sleep(replay, name, time) as Promise<never>,
    waitForEvent: (name: string, options?: WaitOptions) =>
      waitForEvent(replay, name, options) as Promise<never>,
    run: (name, target, item, options) =>
      runChildren(replay, "job", name, target, [{ ...options, data: item }]) as Promise<never>,
    runMany: (name, target, items) =>
      runChildren(replay, "jobs", name, target, items) as Promise<never>,
    race: (waits) => race(replay, waits) as Promise<never>,
  };
}
