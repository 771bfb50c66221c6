import { createEngine, Refusal, StorageError, type App, type Engine } from "../engine.js";
import { faultyStore } from "./faulty-store.js";
import type { World } from "./world.js";

export const HOST = {
  timeoutSeconds: 60,
  pollingSeconds: 1,
  decodesMessages: false,
  development: true,
  gathers: true,
};

export const hostOf = ({ plan }: World) => ({
  ...HOST,
  timeoutSeconds: plan.hostTimeoutSeconds ?? HOST.timeoutSeconds,
});

/** What a deployment puts on an instance. */
export interface Build {
  /** The queue that the app's producers, source and topic feed: "work", or "next" once renamed. */
  main: string;
  /** The queues that it defines. */
  queues: string[];
  appOf(instance: Instance): App;
}

type Work<T> = (engine: Engine, build: Build) => Promise<T>;

/** How a call into an instance ended. A killed host says nothing of the messages that it held. */
export type Reply<T> = { value?: T; error?: Error; refusal?: string; killed?: boolean };

export class InstanceDied extends Error {}

/** One worker process, with a real engine. It may be wrong about the time, freeze or die. */
export class Instance {
  #engine?: Engine;
  readonly #host;
  readonly aheadMs: number;
  alive = true;
  /** Whether it has been told to shut down. */
  told = false;
  drainedAt = Infinity;
  frozenUntil = 0;
  cutOffUntil = 0;
  /** The time that it has lost to faults, during which what it knew went stale. */
  stalledMs = 0;
  /** When its latest stall ends. */
  stalledUntil = 0;
  readonly open = new Set<(reply: Reply<never>) => void>();

  constructor(
    readonly world: World,
    readonly name: string,
    readonly build: Build,
    /** The one function that it runs, in a cluster: "http", "sweep" or a Storage queue's name. */
    public role?: string,
  ) {
    this.aheadMs = world.pick([0, world.skewMs, world.upTo(world.skewMs)]);
    if (this.aheadMs > 0) world.count("clock skew");
    this.#host = hostOf(world);
  }

  /** It starts when it is first needed, and most instances of a large cluster never are. */
  get engine() {
    const { world } = this;
    return (this.#engine ??= createEngine({
      app: this.build.appOf(this),
      store: faultyStore(this),
      host: this.#host,
      random: world.random,
      clock: { now: () => world.now + this.aheadMs, after: (ms, run) => this.after(ms, run) },
    }));
  }

  get hasStarted() {
    return this.#engine !== undefined;
  }

  after(ms: number, callback: () => void) {
    let cancel: () => void;
    const fire = () => {
      const frozenMs = this.frozenUntil - this.world.now;
      if (frozenMs > 0) cancel = this.world.clock.after(frozenMs, fire);
      else if (this.alive) callback();
    };
    cancel = this.world.clock.after(Math.ceil(ms), fire);
    return () => cancel();
  }

  /** Gives it every function, one worker for each queue, and memory for one large payload at a time. */
  squeeze() {
    this.role = undefined;
    this.#host.memoryMb = 0;
    for (const { options } of this.engine.app.queues.values()) options.workers = 1;
  }

  stall(ms: number) {
    this.stalledMs += ms;
    this.stalledUntil = Math.max(this.stalledUntil, this.world.now + ms);
  }

  freeze(ms: number) {
    this.frozenUntil = Math.max(this.frozenUntil, this.world.now + ms);
    this.stall(ms);
  }

  /** Either the worker alone dies or its host does too. A new instance takes its place. */
  crash() {
    const { world } = this;
    if (!this.alive) return;
    this.alive = false;
    const killed = world.random() < 0.3;
    world.count(killed ? "host killed" : "worker crashed");
    world.log(() => `${this.name} ${killed ? "is killed" : "crashes"}`);
    for (const end of this.open) end({ error: new InstanceDied(), killed });
    if (this.replace()) this.engine.stopping = true;
  }

  /** A new instance gets the requests and messages from now on. Says whether this one still did. */
  replace() {
    const { world } = this;
    if (!world.instances.includes(this)) return false;
    world.instances.splice(world.instances.indexOf(this), 1);
    world.instances.push(new Instance(world, `${this.name}'`, this.build, this.role));
    return true;
  }

  /** It is given nothing more to do, and finishes what it has begun. */
  stop() {
    if (this.hasStarted) this.engine.stopping = true;
    this.world.instances.splice(this.world.instances.indexOf(this), 1);
  }

  /** One invocation. It may be refused or meet a storage failure, but may throw nothing else. */
  invoke<T>(work: Work<T>): Promise<Reply<T>> {
    const { world, engine, build } = this;
    return new Promise((resolve) => {
      const end = (reply: Reply<T>) => {
        this.open.delete(end);
        cancelTimeout();
        resolve(reply);
      };
      const fail = (error: Error) => {
        const refusal = error instanceof Refusal ? error.code : undefined;
        const expected = refusal || error instanceof StorageError;
        world.check(expected, "only refusals and storage failures are thrown", error.stack);
        world.sees(error);
        end({ error, refusal });
      };
      const cancelTimeout = world.clock.after(this.#host.timeoutSeconds * 1000, () => {
        world.check(this.stalledMs > 0, "an invocation ends within the host's timeout", this.name);
        this.crash();
      });
      this.open.add(end);
      this.after(0, () => void work(engine, build).then((value) => end({ value }), fail));
    });
  }
}

/** Calls some instance of a function, as a load balancer would, out of those that `can` serve the call. */
export function request<T>(
  world: World,
  work: Work<T>,
  can?: (instance: Instance) => boolean,
  role = "http",
) {
  const serves = (instance: Instance) =>
    (instance.role ?? role) === role && (!can || can(instance));
  return world.pick(world.instances.filter(serves))?.invoke(work);
}

/** Repeats a request that met a failure, as a client would. */
export async function insist<T>(world: World, tries: number, work: Work<T>, can?) {
  for (;;) {
    const reply = await request(world, work, can);
    if (!reply?.error || reply.refusal || --tries === 0) return reply;
    await world.sleep(world.upTo(2000));
  }
}
