import { createHash, randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { glob } from "tinyglobby";
import { Dispatcher } from "./dispatcher.js";
import { type AppFunction, checkQueueName, indexFunctions } from "./functions.js";
import { type HostConfig, readHostConfig } from "./host-config.js";
import { answer } from "./http-messages.js";
import { HttpTrigger } from "./http-trigger.js";
import { type Keys, MASTER_KEY, offeredKey } from "./keys.js";
import { filterLog, type Log } from "./log.js";
import type { InvocationResponse, LoadedApp, TypedData } from "./protocol.js";
import { QueueListener } from "./queue-listener.js";
import { outputMessages, sendMessage } from "./queue-messages.js";
import type { Invocation, Listener, Runtime } from "./runtime.js";
import { type Env, readEnv, readPackage, setting } from "./settings.js";
import { blobService, describeFailure, Outages } from "./storage.js";
import { waitAtMost } from "./time.js";
import { TimerListener } from "./timer-listener.js";
import { TimerStore } from "./timer-store.js";
import type { Outcome } from "./worker-process.js";

export interface AppOptions {
  appDir: string;
  /** The connection string that becomes AzureWebJobsStorage. */
  storage: string;
  /** The environment, which wins over local.settings.json. */
  env: Env;
  /** The built `worker.ts`, if it is not beside this module. */
  workerFile?: string;
  log: Log;
  keys?: Keys;
  /** Called when the host cannot go on, as when storage refuses its key. */
  onFatal: (error: Error) => void;
}

/** How long storage gets to take back messages and leases once the worker has ended. */
const SETTLE_MS = 3000;

/** One loaded version of the app: its settings, worker and triggers. A reload makes another. */
export class App implements Runtime {
  readonly functions: AppFunction[];
  readonly config: HostConfig;
  readonly log: Log;
  readonly outages: Outages;
  readonly #options: AppOptions;
  readonly #env: Env;
  readonly #dispatcher: Dispatcher;
  readonly #http: HttpTrigger;
  readonly #requests = new Set<Promise<unknown>>();
  #queueListeners: QueueListener[] = [];
  #timerListeners: Listener[] = [];

  /** Starts a worker and checks its functions. No trigger fires until `listen`. */
  static async load(options: AppOptions, onCrashLoop: () => void): Promise<App> {
    const { appDir, log } = options;
    const { main } = await readPackage(appDir);
    const env = await readEnv(appDir, options.storage, options.env);
    const config = await readHostConfig(appDir, env);
    const entryFiles = await glob(main, { cwd: appDir, absolute: true, expandDirectories: false });
    if (entryFiles.length === 0) {
      throw new Error(`No file matches "${main}", the "main" of package.json. Is the app built?`);
    }
    const dispatcher = new Dispatcher({
      appDir,
      workerFile: options.workerFile,
      entryFiles: entryFiles.sort(),
      env,
      log,
      appLog: filterLog(log, config.logLevels),
      functionTimeoutMs: config.functionTimeoutMs,
      onCrashLoop,
    });
    try {
      const loaded = await dispatcher.start();
      if (loaded.functions.length === 0) {
        throw new Error(`"${main}" registers no function with @azure/functions version 4.`);
      }
      const functions = await indexFunctions(loaded.functions, config, env, log);
      return new App(options, env, config, dispatcher, functions);
    } catch (error) {
      await dispatcher.stop();
      throw error;
    }
  }

  private constructor(
    options: AppOptions,
    env: Env,
    config: HostConfig,
    dispatcher: Dispatcher,
    functions: AppFunction[],
  ) {
    this.functions = functions;
    this.config = config;
    this.log = options.log;
    this.outages = new Outages(options.log);
    this.#options = options;
    this.#env = env;
    this.#dispatcher = dispatcher;
    const routes = functions.filter((fn) => fn.kind === "http");
    this.#http = new HttpTrigger(routes, this, env, options.keys);
  }

  listen(): void {
    this.#queueListeners = this.functions
      .filter((fn) => fn.kind === "queue")
      .map((fn) => new QueueListener(fn, this.config.queues, this));

    const { appDir, storage } = this.#options;
    // Hosts with one id are instances of one app, and share each timer.
    const hostId =
      setting(this.#env, "AzureFunctionsWebHost__hostId") ??
      createHash("sha256").update(appDir).digest("hex").slice(0, 32);
    this.#timerListeners = this.functions
      .filter((fn) => fn.kind === "timer")
      .map((fn) => {
        const container = blobService(storage).getContainerClient("azure-webjobs-hosts");
        const store = new TimerStore(container, hostId, fn.name);
        return new TimerListener(fn, store, this.config.timerLeaseSeconds, this);
      });
  }

  async handle(url: URL, request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (this.#dispatcher.fault) return answer(response, 503, this.#dispatcher.fault);
    if (request.method === "POST" && url.pathname === "/admin/host/drain") {
      return answer(response, this.#drainOnRequest(offeredKey(url, request)));
    }
    const handling = this.#http.handle(url, request, response);
    this.#requests.add(handling);
    try {
      await handling;
    } finally {
      this.#requests.delete(handling);
    }
  }

  /** Stops the queue and timer triggers, and resolves when their work has ended. HTTP goes on. */
  async drain(): Promise<void> {
    const listeners = [...this.#queueListeners, ...this.#timerListeners];
    await Promise.allSettled(listeners.map((listener) => listener.stop()));
  }

  /** Gives running functions `graceMs` to finish, or until `hurry` aborts, and ends the worker. */
  async stop(graceMs: number, hurry: AbortSignal): Promise<void> {
    const ended = Promise.allSettled([this.drain(), ...this.#requests]);
    await waitAtMost(ended, graceMs, hurry);
    await this.#dispatcher.stop(hurry);
    await waitAtMost(ended, SETTLE_MS);
  }

  async run(fn: AppFunction, invocation: Invocation): Promise<Outcome> {
    const { id = randomUUID(), data, metadata = {} } = invocation;
    const { traceParent = "", traceState = "" } = this.config.tracing ? invocation : {};
    let outcome = await this.#dispatcher.invoke(id, fn.name, {
      inputData: [{ name: fn.triggerBinding, data }],
      triggerMetadata: metadata,
      traceContext: { traceParent, traceState, attributes: {} },
      retryContext: invocation.retryContext,
    });
    try {
      if (outcome.ok) await this.#sendOutputs(fn, outcome.response, metadata);
    } catch (error) {
      outcome = { ok: false, error: `Its queue output was not sent: ${describeFailure(error)}` };
    }
    if (!outcome.ok) this.log("error", `Failed. ${outcome.error}`, fn.name);
    return outcome;
  }

  ready(): Promise<LoadedApp> {
    return this.#dispatcher.ready();
  }

  wake(queueName: string): void {
    for (const listener of this.#queueListeners) listener.wake(queueName);
  }

  fail(error: Error): void {
    this.#options.onFatal(error);
  }

  /** Returns the reply's status. The worker is told nothing, and its functions have no deadline. */
  #drainOnRequest(key: string | undefined): number {
    const admin = { name: MASTER_KEY, authLevel: "admin" } as const;
    if (this.#options.keys?.opens(admin, key) === false) return 401;
    this.log("information", "Draining. No queue or timer trigger fires until the next reload.");
    void this.drain().then(() => this.log("information", "Drained."));
    return 202;
  }

  async #sendOutputs(
    fn: AppFunction,
    { returnValue, outputData }: InvocationResponse,
    metadata: Record<string, TypedData>,
  ): Promise<void> {
    for (const { binding, queueName, service } of fn.outputs) {
      const data =
        binding === "$return" ? returnValue : outputData?.find((o) => o.name === binding)?.data;
      if (!data) continue;
      const filled = queueName.replace(/\{(\w+)\}/g, (expression, key: string) => {
        const found = Object.entries(metadata).find(([k]) => k.toLowerCase() === key.toLowerCase());
        return found?.[1].string ?? found?.[1].json ?? expression;
      });
      const queue = service.getQueueClient(checkQueueName(filled));
      for (const text of outputMessages(data, this.config.queues.base64)) {
        await sendMessage(queue, text);
      }
    }
  }
}
