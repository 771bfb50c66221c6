import type { ReceivedJob } from "../model/api.js";
import { isOutage, isTransient } from "./error.js";
import { LeasedJob, type Consume, type Handler } from "./leased-job.js";
import { backoffSeconds, now, sleep } from "./time.js";
import type { Transport } from "./transport.js";

export interface SubscribeOptions {
  /** How many callbacks run at once. Default 1; 0 pauses. */
  maxInFlight?: number;
  /** How soon a job is delivered again if this process dies. Default: the queue's lease. */
  leaseSeconds?: number;
  /** The length of a long poll, and so the longest that closing an idle subscription takes. Default 5. */
  waitSeconds?: number;
  /**
   * After 30 s with no job, the subscription holds no request open, and asks for jobs this often.
   * Default 15. With 0 it always holds a long poll: the lowest latency, and Azure bills all that time.
   */
  idlePollSeconds?: number;
  /** What declaring an exclusive queue returned. */
  consumerToken?: string;
  /** Aborting closes the subscription, as `close()` does. */
  signal?: AbortSignal;
}

export interface SubscriptionEvents {
  /** An outcome was not stored, or the subscription cannot go on. A callback's throw is neither. */
  error: Error;
  disconnected: { error: Error; willReconnect: boolean };
  /** `attempts` counts the tries since the disconnection, the successful one included. */
  reconnected: { attempts: number; elapsedSeconds: number };
}

type Listener<Name extends keyof SubscriptionEvents> = (event: SubscriptionEvents[Name]) => void;

const MAX_RECEIVE = 32;

/** A subscription is idle once no callback has run for this long. */
const IDLE_AFTER_SECONDS = 30;

/** Azure bills a second for the shortest request, so this keeps an instance billed 7% of the time. */
const IDLE_POLL_SECONDS = 15;
const MAX_IDLE_POLL_SECONDS = 3600;

/** Receives a pull queue's jobs and runs a callback for each, until it is closed. */
export class Subscription {
  /** Resolves once the subscription has stopped, for any reason, and every outcome is stored. */
  readonly closed: Promise<void>;

  readonly #queue: string;
  readonly #handler: Handler;
  readonly #options: SubscribeOptions;
  readonly #idlePollSeconds: number;
  readonly #consume: Consume;
  readonly #closing = new AbortController();
  readonly #listeners: { [Name in keyof SubscriptionEvents]: Set<Listener<Name>> } = {
    error: new Set(),
    disconnected: new Set(),
    reconnected: new Set(),
  };
  /** Jobs of a poll that was already open when the limit was lowered. Their leases are kept. */
  readonly #held: LeasedJob[] = [];
  #maxInFlight = 1;
  #inFlight = 0;
  /** When the last callback ended, or the subscription started. */
  #busyAt = now();
  #hasConnected = false;
  #wake = (): void => {};

  constructor(transport: Transport, queue: string, handler: Handler, options: SubscribeOptions) {
    if (typeof handler !== "function") throw new TypeError("subscribe() needs a callback.");
    this.#queue = queue;
    this.#handler = handler;
    this.#options = options;
    const { consumerToken, idlePollSeconds = IDLE_POLL_SECONDS, maxInFlight = 1, signal } = options;
    if (
      !Number.isFinite(idlePollSeconds) ||
      idlePollSeconds < 0 ||
      idlePollSeconds > MAX_IDLE_POLL_SECONDS
    ) {
      throw new RangeError(
        `idlePollSeconds must be a number from 0 to ${MAX_IDLE_POLL_SECONDS}, and not ${idlePollSeconds}.`,
      );
    }
    this.#idlePollSeconds = idlePollSeconds;
    const token = consumerToken ? { "quayside-consumer": consumerToken } : undefined;
    this.#consume = (verb, json, request) => {
      const headers = { ...token, ...request?.headers };
      return transport({
        method: "POST",
        path: ["consume", queue, verb],
        json,
        ...request,
        headers,
      });
    };
    this.setMaxInFlight(maxInFlight);

    const close = (): void => void this.close();
    if (signal?.aborted) this.#closing.abort();
    signal?.addEventListener("abort", close);
    this.closed = this.#run().finally(() => signal?.removeEventListener("abort", close));
  }

  /** How many callbacks are running. */
  get inFlight(): number {
    return this.#inFlight;
  }

  /** Changes the limit. Callbacks that are running go on; 0 starts no more. */
  setMaxInFlight(limit: number): void {
    if (!Number.isInteger(limit) || limit < 0) {
      throw new RangeError(`maxInFlight must be a whole number, 0 or more, and not ${limit}.`);
    }
    this.#maxInFlight = limit;
    this.#startHeld();
  }

  on<Name extends keyof SubscriptionEvents>(name: Name, listener: Listener<Name>): this {
    this.#listeners[name].add(listener);
    return this;
  }

  off<Name extends keyof SubscriptionEvents>(name: Name, listener: Listener<Name>): this {
    this.#listeners[name].delete(listener);
    return this;
  }

  /**
   * Stops receiving, and resolves when every job already received has its outcome.
   * An open poll is awaited: the server would not notice an abort, and would lease jobs to nobody.
   */
  close(): Promise<void> {
    this.#closing.abort();
    this.#startHeld();
    return this.closed;
  }

  async #run(): Promise<void> {
    const { signal } = this.#closing;
    // Lets the caller add listeners first.
    await Promise.resolve();
    try {
      while (!signal.aborted) {
        if (this.#inFlight >= this.#maxInFlight) await this.#change();
        else await this.#poll().catch((error: unknown) => this.#reconnect(error));
      }
    } catch (error) {
      if (error !== signal.reason) {
        this.#emit("error", error as Error);
        this.#emit("disconnected", { error: error as Error, willReconnect: false });
      }
    }
    this.#closing.abort();
    this.#startHeld();
    while (this.#inFlight > 0) await this.#change();
  }

  /** Makes a long poll. Once idle, makes a request that is answered at once, and then pauses. */
  async #poll(): Promise<void> {
    const started = now();
    const isIdle = this.#inFlight === 0 && started - this.#busyAt >= IDLE_AFTER_SECONDS;
    const pauseSeconds = isIdle ? this.#idlePollSeconds : 0;
    const waitSeconds = pauseSeconds > 0 ? 0 : (this.#options.waitSeconds ?? 5);
    if ((await this.#receive(waitSeconds, pauseSeconds)) > 0) return;
    // An empty answer that came at once must not make this a busy loop.
    await sleep(Math.max(pauseSeconds, started + 0.25 - now()), this.#closing.signal);
  }

  /** Starts the jobs that one request brings, and returns how many it brought. */
  async #receive(waitSeconds: number, pauseSeconds = 0): Promise<number> {
    // The server counts the pause as use of a temporary queue, which it would otherwise delete.
    const headers = pauseSeconds > 0 ? { "quayside-pause-seconds": `${pauseSeconds}` } : undefined;
    const max = Math.min(MAX_RECEIVE, this.#maxInFlight - this.#inFlight);
    const { jobs } = await this.#consume<{ jobs: ReceivedJob[] }>(
      "receive",
      { max, leaseSeconds: this.#options.leaseSeconds, waitSeconds },
      { headers, holdSeconds: waitSeconds, retrySeconds: 0 },
    );
    this.#hasConnected = true;
    const report = (error: unknown): void => this.#emit("error", error as Error);
    const owner = { consume: this.#consume, report, closing: this.#closing.signal };
    this.#held.push(...jobs.map((job) => new LeasedJob(job, owner)));
    this.#startHeld();
    return jobs.length;
  }

  /** Returns once a receive succeeds. Throws what waiting cannot mend. */
  async #reconnect(first: unknown): Promise<void> {
    const { signal } = this.#closing;
    const since = now();
    for (let attempts = 1, error = first; ; attempts++) {
      signal.throwIfAborted();
      if (!(this.#hasConnected ? isOutage : isTransient)(error)) throw error;
      if (attempts === 1) this.#emit("disconnected", { error, willReconnect: true });
      await sleep(Math.max(backoffSeconds(attempts), error.retryAfterSeconds ?? 0), signal);
      while (this.#inFlight >= this.#maxInFlight && !signal.aborted) await this.#change();
      signal.throwIfAborted();
      try {
        await this.#receive(0);
        return this.#emit("reconnected", { attempts, elapsedSeconds: now() - since });
      } catch (next) {
        error = next;
      }
    }
  }

  #startHeld(): void {
    // Giving a job back would cost it an attempt, so closing runs what is held even when paused.
    const limit = Math.max(this.#maxInFlight, Number(this.#closing.signal.aborted));
    while (this.#inFlight < limit) {
      const delivery = this.#held.shift();
      if (!delivery) break;
      this.#inFlight++;
      void delivery.run(this.#queue, this.#handler).then(() => {
        this.#inFlight--;
        this.#busyAt = now();
        this.#startHeld();
      });
    }
    this.#wake();
  }

  /** Resolves when a callback ends, the limit changes, or closing starts. */
  #change(): Promise<void> {
    return new Promise((resolve) => (this.#wake = resolve));
  }

  #emit<Name extends keyof SubscriptionEvents>(name: Name, event: SubscriptionEvents[Name]): void {
    const listeners = this.#listeners[name];
    if (name === "error" && listeners.size === 0) {
      console.error(`Quayside subscription to ${this.#queue}:`, event);
    }
    for (const listener of [...listeners]) {
      try {
        listener(event);
      } catch (error) {
        console.error(`A "${name}" listener threw:`, error);
      }
    }
  }
}
