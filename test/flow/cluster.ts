/** Several instances in memory, whose handlers call a service that the test plays. */
import { sleep } from "../../shared/base/clock.js";
import { settle } from "../../shared/base/manual-clock.js";
import { defineQueue, PermanentError, RetryAfter } from "../../shared/memory/index.js";
import { apiAt } from "../support/api.js";
import { range } from "../support/lists.js";
import { ORIGIN } from "../support/memory-app.js";
import { memoryCluster } from "../support/memory-cluster.js";
import { messagingCalls } from "../support/messaging.js";
import { BaseRig } from "../support/rig.js";
import { seeded } from "../support/seeded.js";

export { mostInWindow } from "../support/downstream.js";
export { latch } from "../support/wait.js";

/** Time passes, from timer to timer, only while the test awaits a request, `sleep` or `until`. */
export class Cluster extends BaseRig {
  readonly #memory;
  readonly #calls = [];
  readonly #open = new Set();
  readonly #behaviours = new Map();
  #turn = 0;
  #awaited = 0;
  #isTicking = false;

  /**
   * A queue's handler, unless it has its own, makes one call, or one in each of its `steps`. A
   * delivery of a webhook queue is a call too.
   */
  constructor(size: number, { queues = {}, ...code } = {}) {
    super();
    const defined = Object.entries(queues).map(([name, { steps, ...options }]) => {
      const handler = async (job) => {
        if (!steps) return this.call(job);
        for (const step of steps) await job.step(step, () => this.call(job, step));
      };
      return defineQueue({ name, backoffSeconds: 0.1, handler, ...options });
    });
    const random = seeded(2);
    this.#memory = memoryCluster(
      { ...code, queues: defined },
      {
        instances: size,
        latencyMs: () => 1 + Math.floor(10 * random()),
        webhooks: { allowPrivate: true, handler: () => (job) => this.call(job) },
        likeAzure: true,
      },
    );
    Object.assign(
      this,
      messagingCalls((instance) => this.apis[instance]),
    );
    this.until = this.#memory.app.polling(this.sleep, 600_000);
  }

  get apis() {
    return this.#memory.instances.map(({ fetch }) =>
      apiAt(ORIGIN, {}, (url, init) => this.#await(fetch(url, init))),
    );
  }

  /** The API of each instance in turn. */
  get api() {
    return this.apis[this.#turn++ % this.apis.length];
  }

  now = () => this.#memory.clock.now();
  sleep = (ms: number) => this.#await(sleep(this.#memory.clock, ms));

  async #await(promise) {
    this.#awaited++;
    if (!this.#isTicking) void this.#tick();
    return promise.finally(() => this.#awaited--);
  }

  async #tick() {
    this.#isTicking = true;
    for (await settle(); this.#awaited > 0; await settle()) this.#memory.clock.fireNext();
    this.#isTicking = false;
  }

  /** Waits for a queue's counts. After a crash, that takes a `sweep`. */
  async counted(queue: string, expected: object, { sweep = false } = {}) {
    let counts;
    const check = async () => {
      if (sweep) await this.api.sweep();
      counts = await this.api.counts(queue);
      return Object.entries(expected).every(([state, count]) => counts[state] === count);
    };
    await this.until(check, { interval: 1000 }).catch((cause) => {
      throw new Error(`${queue} has ${JSON.stringify(counts)}.`, { cause });
    });
  }

  /** `behaviour` gives the status that answers a queue's call, or nothing for 200. */
  on = (queue: string, behaviour) => void this.#behaviours.set(queue, behaviour);
  calls = (name: string) => this.#calls.filter(({ queue }) => queue === name);
  open = (name: string) => [...this.#open].filter(({ queue }) => queue === name);

  /** Records a call, with its instance as `host`, and in `beside` its queue's open calls, itself too. */
  async call({ id, queue, data, attempt, idempotencyKey, headers, tenant, priority }, step?) {
    const host = this.#memory.instances.findIndex(({ engine }) =>
      [...engine.attempts].some(({ job }) => job.id === id),
    );
    const call = { queue, data, attempt, idempotencyKey, headers, tenant, priority, step, host };
    this.#open.add(call);
    this.#calls.push(Object.assign(call, { at: this.now(), beside: this.open(queue) }));
    // A call takes time, or no two could ever be seen to overlap.
    await sleep(this.#memory.clock, 20);
    const status = (await this.#behaviours.get(queue)?.(call)) ?? 200;
    this.#open.delete(call);
    if (status === 429) throw new RetryAfter(0.2);
    if (status === 422) throw new PermanentError("The service rejected it.");
    if (status !== 200) throw new Error(`The service answered ${status}.`);
  }

  /** An instance dies with no warning, and a new one takes its number. */
  async kill(host: number) {
    for (const call of this.#open) if (call.host === host) this.#open.delete(call);
    await this.#memory.replace(this.#memory.instances[host], { told: false });
  }
}

export const numbered = (count: number, extra: (n: number) => object = () => ({})) =>
  range(count).map((n) => ({ data: { n }, ...extra(n) }));

export const mostAtOnce = (calls) => Math.max(...calls.map(({ beside }) => beside.length));
export const timesOf = (calls) => calls.map(({ at }) => at);
