import { LONGEST_TIMEOUT_MS } from "../../shared/base/clock.js";
import { type Log, messageOf } from "./log.js";
import type { InvocationRequest, LoadedApp } from "./protocol.js";
import { sleep } from "./time.js";
import { type Outcome, type WorkerOptions, WorkerProcess } from "./worker-process.js";

export interface DispatcherOptions extends WorkerOptions {
  functionTimeoutMs?: number;
  log: Log;
  /** Called when the worker has crashed too often to be restarted again. */
  onCrashLoop: () => void;
}

/** How long a timed-out function may go on before the whole worker is restarted. */
const TIMEOUT_GRACE_MS = 2000;
const RESTART_PAUSE_MS = 1000;
/** Azure's host exits at this many crashes within the window. */
const MAX_CRASHES = 3;
const CRASH_WINDOW_MS = 30 * 60_000;

/** Keeps a worker alive and runs invocations on it, with Azure's rules for timeouts and crashes. */
export class Dispatcher {
  /** Why the worker cannot be restarted, while that is so. */
  fault?: string;
  readonly #options: DispatcherOptions;
  readonly #stopped = new AbortController();
  readonly #unfinished = new Set<(outcome: Outcome) => void>();
  readonly #killedForTimeout = new WeakSet<WorkerProcess>();
  #worker!: WorkerProcess;
  #app!: LoadedApp;
  #restarting?: Promise<void>;
  #used = false;
  #crashTimes: number[] = [];

  constructor(options: DispatcherOptions) {
    this.#options = options;
  }

  async start(): Promise<LoadedApp> {
    const worker = (this.#worker = new WorkerProcess(this.#options));
    this.#app = await worker.loaded;
    this.#used = false;
    void worker.exited.then((how) => this.#replace(worker, how));
    return this.#app;
  }

  /** Resolves, with what it loaded, once there is a worker or there will be none. */
  async ready(): Promise<LoadedApp> {
    await this.#restarting;
    return this.#app;
  }

  /** Never rejects. */
  invoke(id: string, name: string, request: InvocationRequest): Promise<Outcome> {
    return new Promise((resolve) => {
      let timer: NodeJS.Timeout | undefined;
      const finish = (outcome: Outcome): void => {
        clearTimeout(timer);
        this.#unfinished.delete(finish);
        resolve(outcome);
      };
      const send = (): void => {
        if (this.#stopped.signal.aborted) return finish({ ok: false, error: "The host stopped." });
        const worker = this.#worker;
        const limit = this.#options.functionTimeoutMs;
        if (limit !== undefined) {
          timer = setTimeout(
            () => {
              finish({ ok: false, error: `It passed the functionTimeout of ${limit / 1000} s.` });
              setTimeout(() => this.#killIfRunning(worker, id, name), TIMEOUT_GRACE_MS).unref();
            },
            Math.min(limit, LONGEST_TIMEOUT_MS),
          );
        }
        this.#used = true;
        worker.invoke({ type: "invoke", id, name, request }, finish);
      };
      this.#unfinished.add(finish);
      if (this.#restarting) void this.#restarting.then(send);
      else send();
    });
  }

  /** Ends the worker and fails whatever is still running. */
  async stop(hurry?: AbortSignal): Promise<void> {
    this.#stopped.abort();
    await this.#worker.terminate(hurry);
    for (const finish of this.#unfinished) finish({ ok: false, error: "The host stopped." });
  }

  #killIfRunning(worker: WorkerProcess, id: string, name: string): void {
    if (!worker.isRunning(id) || worker !== this.#worker) return;
    if (this.#killedForTimeout.has(worker) || this.#stopped.signal.aborted) return;
    this.#options.log("warning", `Restarting the worker: ${name} is running past its timeout.`);
    this.#killedForTimeout.add(worker);
    worker.kill();
    this.#restart(0);
  }

  #replace(worker: WorkerProcess, how: string): void {
    // After a timeout, Azure's host fails the worker's other invocations only at their own timeouts.
    if (this.#stopped.signal.aborted || this.#killedForTimeout.has(worker)) return;
    const now = Date.now();
    this.#crashTimes = [...this.#crashTimes.filter((time) => now - time < CRASH_WINDOW_MS), now];
    this.#options.log("error", `The worker crashed (${how}). Restarting it.`);
    if (this.#crashTimes.length >= MAX_CRASHES) {
      this.#stopped.abort();
      this.#options.onCrashLoop();
    } else {
      // An app that crashes with no function running would otherwise restart in a tight loop.
      this.#restart(this.#used ? 0 : RESTART_PAUSE_MS);
    }
    worker.failAll(`The worker crashed (${how}).`);
  }

  #restart(firstPauseMs: number): void {
    const { signal } = this.#stopped;
    const untilLoaded = async (): Promise<void> => {
      for (let pause = firstPauseMs; ; pause = RESTART_PAUSE_MS) {
        await sleep(pause, signal);
        if (signal.aborted) return;
        try {
          await this.start();
          this.fault = undefined;
          return;
        } catch (error) {
          const fault = messageOf(error);
          if (fault !== this.fault && !signal.aborted) this.#options.log("error", fault);
          this.fault = fault;
        }
      }
    };
    this.#restarting = untilLoaded().then(() => (this.#restarting = undefined));
  }
}
