import { app } from "@azure/functions";
import { shutDown } from "../shared/app/shutdown.js";
import { processWide } from "../shared/base/process-wide.js";
import type { Engine } from "../shared/engine/engine.js";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/** An app may register several namespaces, and the process ends only when all have stopped. */
const stops = processWide("shutdown", () => new Set<() => Promise<void>>());

/** Shuts the engine down at `appTerminate` or a signal. Flex sends only the signal when it scales in. */
export function shutDownWithWorker(engine: Engine): void {
  let stopped: Promise<void> | undefined;
  const stop = (): Promise<void> => (stopped ??= shutDown(engine));
  app.hook.appTerminate(stop);
  if (stops.add(stop).size > 1) return;
  for (const signal of SIGNALS) {
    // It is first in line and gone once called, so the app's own listeners behave as without it.
    process.prependOnceListener(signal, () => {
      const isHandled = process.listenerCount(signal) > 0;
      void Promise.all([...stops].map((each) => each())).then(() => {
        if (!isHandled) process.kill(process.pid, signal);
      });
    });
  }
}
