import { type ChildProcess, fork } from "node:child_process";
import { createInterface } from "node:readline";
import { type Log, withoutPlumbing } from "./log.js";
import type { FromWorker, InvocationResponse, LoadedApp, ToWorker } from "./protocol.js";
import type { Env } from "./settings.js";
import { waitAtMost } from "./time.js";

export type Outcome = { ok: true; response: InvocationResponse } | { ok: false; error: string };

export interface WorkerOptions {
  appDir: string;
  workerFile?: string;
  entryFiles: string[];
  env: Env;
  /** Receives what the app logs or prints. */
  appLog: Log;
}

const LOAD_TIMEOUT_MS = 60_000;
const TERMINATE_TIMEOUT_MS = 5000;

/** One life of the worker, seen from the host. */
export class WorkerProcess {
  /** Rejects with the entry point's error. */
  readonly loaded: Promise<LoadedApp>;
  /** Resolves with how it ended, such as "exit code 1". */
  readonly exited: Promise<string>;
  readonly #child: ChildProcess;
  readonly #running = new Map<string, (outcome: Outcome) => void>();

  constructor({ appDir, workerFile, entryFiles, env, appLog }: WorkerOptions) {
    const child = fork(workerFile ?? new URL("worker.js", import.meta.url), entryFiles, {
      cwd: appDir,
      env,
      execArgv: (env.languageWorkers__node__arguments ?? "").split(/\s+/).filter(Boolean),
      serialization: "advanced",
      stdio: ["ignore", "pipe", "pipe", "ipc"],
      // Outside the terminal's process group, so that running functions outlast a Ctrl-C.
      detached: process.platform !== "win32",
    });
    this.#child = child;
    createInterface(child.stdout!).on("line", (line) => appLog("information", line));
    // What reaches stderr during loading is held back, as it may be the reason that loading fails.
    let early: string[] | undefined = [];
    createInterface(child.stderr!).on("line", (line) => {
      if (early) early.push(line);
      else appLog("error", line);
    });

    this.exited = new Promise((resolve) => {
      child.on("error", (error) => resolve(error.message));
      child.once("exit", (code, signal) => {
        // Replies and logs may still be in the pipes, which a grandchild could hold open for ever.
        const closed = new Promise((done) => child.once("close", done));
        void waitAtMost(closed, 500).then(() => resolve(signal ?? `exit code ${code}`));
      });
    });

    this.loaded = new Promise((resolve, reject) => {
      const fail = (reason: string): void => {
        clearTimeout(timer);
        this.kill();
        const lines = ["The app could not be loaded.", ...(early ?? []), reason];
        reject(new Error(withoutPlumbing(lines.join("\n"))));
      };
      const timer = setTimeout(fail, LOAD_TIMEOUT_MS, "It was still loading after a minute.");
      void this.exited.then((how) => fail(`Its process ended with ${how}.`));
      child.on("message", (message: FromWorker) => {
        switch (message.type) {
          case "succeeded":
            return this.#finish(message.id, { ok: true, response: message.response });
          case "failed":
            return this.#finish(message.id, { ok: false, error: message.error });
          case "log":
            return appLog(message.level, message.message, message.name);
          case "loadFailed":
            return fail(message.error);
          case "loaded":
            clearTimeout(timer);
            if (early?.length) appLog("warning", early.join("\n"));
            early = undefined;
            return resolve(message.app);
        }
      });
    });
  }

  /** `done` is called only if the worker answers: its death is the caller's to handle. */
  invoke(message: ToWorker & { type: "invoke" }, done: (outcome: Outcome) => void): void {
    this.#running.set(message.id, done);
    this.#child.send(message, () => {});
  }

  isRunning(id: string): boolean {
    return this.#running.has(id);
  }

  failAll(error: string): void {
    for (const id of this.#running.keys()) this.#finish(id, { ok: false, error });
  }

  kill(): void {
    this.#child.kill("SIGKILL");
  }

  /**
   * Runs the app's `appTerminate` hooks, and ends the process without awaiting invocations. Once
   * `hurry` has aborted no hook runs, as when a Ctrl-C reaches Azure's worker.
   */
  async terminate(hurry?: AbortSignal): Promise<void> {
    if (!hurry?.aborted) this.#child.send({ type: "terminate" } satisfies ToWorker, () => {});
    await waitAtMost(this.exited, TERMINATE_TIMEOUT_MS, hurry);
    this.kill();
    await this.exited;
  }

  #finish(id: string, outcome: Outcome): void {
    const done = this.#running.get(id);
    this.#running.delete(id);
    done?.(outcome);
  }
}
