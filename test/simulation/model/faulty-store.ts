/** The network between one instance and storage. */
import { StorageError, type Store } from "../engine.js";
import { CALL_FAULTS } from "../plan.js";
import type { Instance } from "./instance.js";

const DEADLINE_MS = 4000;
const LATEST_WRITE_MS = 20_000;
const LONGEST_FREEZE_MS = 25_000;
const LONGEST_OUTAGE_MS = 40_000;
const MOST_CALLS = 200_000;

/** Most calls are range reads of empty shards. Faults are worth more elsewhere. */
const EXPOSURE = { write: 1, read: 0.3, list: 0.01 };

const never = () => new Promise<never>(() => {});

export function faultyStore(instance: Instance): Store {
  const { world } = instance;
  const { store, plan } = world;
  const faults = CALL_FAULTS.filter((fault) => plan.trouble?.faults.includes(fault));

  function apply<T>(effect: () => Promise<T>, late = false) {
    world.caller = { instance, late };
    return effect();
  }

  /** The call takes effect at the start or the end of `ms`. Once sent, it outlives its sender. */
  function travel<T>(ms: number, effect: () => Promise<T>) {
    return new Promise<T>((resolve, reject) => {
      const send = (replyMs: number) => {
        apply(effect).then(
          (value) => instance.after(replyMs, () => resolve(value)),
          (error) => instance.after(replyMs, () => reject(error)),
        );
      };
      if (world.random() < 0.5) send(ms);
      else world.clock.after(ms, () => send(0));
    });
  }

  let round: { at: number; end: Promise<void> } | undefined;

  /** Reads that leave at one moment come back at one moment, which saves the simulation many steps. */
  function together<T>(read: () => Promise<T>) {
    if (round?.at !== world.now) {
      const ms = 1 + world.upTo(plan.latencyMs);
      round = { at: world.now, end: new Promise((resolve) => instance.after(ms, resolve)) };
    }
    const reply = read();
    return round.end.then(() => reply);
  }

  function refuse(ms = 1 + world.upTo(plan.latencyMs)) {
    instance.stall(ms + 500);
    return new Promise<never>((_, reject) =>
      instance.after(ms, () => reject(new StorageError("Storage did not answer."))),
    );
  }

  function inject<T>(fault: (typeof CALL_FAULTS)[number], effect: () => Promise<T>) {
    const unheard = (late = false) => void apply(effect, late).catch(() => {});
    world.count(fault);
    world.log(() => `${instance.name} meets: ${fault}`);
    switch (fault) {
      case "crash before":
      case "crash after":
        if (fault === "crash after") unheard();
        instance.crash();
        return never();
      case "lost reply":
        unheard();
        return refuse(world.pick([undefined, undefined, DEADLINE_MS]));
      case "late write":
        world.clock.after(world.upTo(world.pick([100, LATEST_WRITE_MS])), () => unheard(true));
        return refuse();
      case "slow call": {
        const ms = world.upTo(DEADLINE_MS);
        instance.stall(ms);
        return travel(ms, effect);
      }
      case "freeze":
        instance.freeze(world.upTo(LONGEST_FREEZE_MS));
        return travel(1, effect);
      case "outage":
        world.outageUntil = world.now + world.upTo(world.pick([3000, LONGEST_OUTAGE_MS]));
        return refuse();
      case "cut off":
        instance.cutOffUntil = world.now + world.upTo(LONGEST_FREEZE_MS);
        return refuse();
      case "503":
        return refuse();
    }
  }

  function call<T>(kind: keyof typeof EXPOSURE, effect: () => Promise<T>): Promise<T> {
    world.check(++world.calls < MOST_CALLS, "storage requests are bounded");
    if (!instance.alive || world.violation) return never();
    if (world.faulty) {
      if (world.now < Math.max(world.outageUntil, instance.cutOffUntil)) return refuse();
      if (faults.length > 0 && world.random() < plan.trouble.chance * EXPOSURE[kind]) {
        const fault = world.pick(faults);
        if (kind === "write" || fault !== "late write") return inject(fault, effect);
      }
    }
    if (kind === "list" && world.random() < 0.97) return plan.cluster ? together(effect) : effect();
    return travel(1 + world.upTo(plan.latencyMs), effect);
  }

  const { table, blobs } = store;
  return {
    table: {
      get: (partition, key) => call("read", () => table.get(partition, key)),
      list(partition, range) {
        // A later page of a group is slow, which gives the group's jobs time to move on.
        if (/^group\|\w+\|\w/.test(range.from)) {
          return travel(world.upTo(1000), () => call("read", () => table.list(partition, range)));
        }
        const lookUp = range.from.startsWith("order|") || range.from.startsWith("behind|");
        return call(lookUp ? "read" : "list", () => table.list(partition, range));
      },
      nextPartition: (...from) => call("list", () => table.nextPartition(...from)),
      commit: (partition, operations) => call("write", () => table.commit(partition, operations)),
      delete: (partition, key, etag) => call("write", () => table.delete(partition, key, etag)),
    },
    blobs: {
      put: (name, bytes) => call("write", () => blobs.put(name, bytes)),
      get: (name) => call("read", () => blobs.get(name)),
      delete: (name) => call("write", () => blobs.delete(name)),
      list: (prefix, cursor) => call("read", () => blobs.list(prefix, cursor)),
    },
    queue(name) {
      const queue = store.queue(name);
      return {
        send: (text, delaySeconds = 0) =>
          call("write", () => {
            world.log(
              () => `${instance.name} sends +${delaySeconds}s ${atob(text).slice(11, 130)}`,
            );
            if (world.strikes("duplicate wake-up")) void queue.send(text, world.upTo(30));
            const heldBack = world.strikes("reordered wake-up") ? 1 + world.upTo(20) : 0;
            const dueAt = world.now + 1000 * (delaySeconds + heldBack);
            if (heldBack) world.lateWakeUps.push({ text, dueAt });
            return queue.send(text, delaySeconds + heldBack);
          }),
        receive: (max, hideSeconds) => call("read", () => queue.receive(max, hideSeconds)),
        count: () => call("read", () => queue.count()),
        delete: (message) => call("write", () => queue.delete(message)),
      };
    },
  };
}
