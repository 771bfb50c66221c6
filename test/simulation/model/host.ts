/** The Functions host's queue listeners: delivery, redelivery and moves to the poison queue. */
import { deliverPoisoned, deliverSource, deliverWakeUp, toBytes, type Message } from "../engine.js";
import { HOST, InstanceDied, request, type Build, type Instance } from "./instance.js";
import type { World } from "./world.js";

export const SOURCE = "inbox";

const HIDE_SECONDS = 600;
const RETRY_MS = 2000;
/** How long a wake-up stays away once it is taken from the poison queue. */
const SENT_BACK_MS = 30_000;
const MAX_DEQUEUE_COUNT = 5;

/** The function that takes a Storage queue's messages, and the instances that have it. */
function triggerOf(world: World, name: string) {
  if (name === SOURCE) {
    return {
      run:
        (message) =>
        (engine, { main }) =>
          deliverSource(engine, main, message),
    };
  }
  const [, subject, poison] = /^quayside-(\w+)(-poison)?$/.exec(name) ?? [];
  if (!subject) return undefined;
  const queue = subject === "quayside" ? undefined : subject;
  return {
    run: (message) => (engine) =>
      (poison ? deliverPoisoned : deliverWakeUp)(engine, queue, message, world.hostLog),
    listens: ({ build }: Instance) => !queue || build.queues.includes(queue),
  };
}

/** An app's functions, and how many instances each has in a cluster of that size. */
export function functionsOf({ queues }: Build, size: number): [role: string, count: number][] {
  const wakeUps = ["quayside", ...queues].map((queue) => `quayside-${queue}`);
  const scaled = ["http", SOURCE, ...wakeUps];
  const single = ["sweep", ...wakeUps.map((name) => `${name}-poison`)];
  return [...scaled, ...single].map((role) => [role, scaled.includes(role) ? size : 1]);
}

/** Nobody listens to the wake-ups of a queue that has left the code. */
export function isHeard(world: World, name: string) {
  const listens = triggerOf(world, name)?.listens;
  return !listens || world.instances.some(listens);
}

export function startHost(world: World) {
  function pollAfter(name: string, ms: number) {
    if (!triggerOf(world, name)) return;
    const idleMs = world.upTo(world.pick([20, HOST.pollingSeconds * 1000]));
    world.clock.after(ms + idleMs, () => world.spawn(poll(name)));
  }

  async function poll(name: string) {
    if (!isHeard(world, name)) return;
    const messages = await world.store.queue(name).receive(32, HIDE_SECONDS);
    await Promise.all(messages.map((message) => deliver(name, message)));
  }

  async function deliver(name: string, message: Message) {
    const queue = world.store.queue(name);
    const showAfter = (ms: number) => {
      queue.setVisibleAt(message, world.now + ms);
      pollAfter(name, ms);
    };
    const { id, insertedAt, text, dequeueCount } = message;
    const hasPoisonQueue = !name.endsWith("-poison");
    if (dequeueCount <= MAX_DEQUEUE_COUNT) {
      const { run, listens } = triggerOf(world, name);
      // A frozen instance begins the invocation only once it thaws.
      const [held, givenAt] = [{ text, dueAt: Infinity }, world.now];
      world.lateWakeUps.push(held);
      const work = (engine, build) => {
        const receiver = world.instances.find((one) => one.hasStarted && one.engine === engine);
        const isCutOff = receiver?.cutOffUntil > world.now;
        held.dueAt = receiver?.frozenUntil > givenAt ? world.now : -Infinity;
        if (isCutOff) held.dueAt = receiver.cutOffUntil + RETRY_MS;
        return run({ id, insertedAt, bytes: toBytes(text) })(engine, build);
      };
      const reply = await request(world, work, listens, name);
      if (held.dueAt === Infinity) held.dueAt = world.now;
      if (reply?.killed) held.dueAt = world.now + HIDE_SECONDS * 1000;
      else if (!hasPoisonQueue) held.dueAt = world.now + SENT_BACK_MS;
      else if (reply?.error) held.dueAt = Math.max(held.dueAt, world.now + RETRY_MS);
      if (!reply) return;
      const { error, killed } = reply;
      const excused = !world.calm || error instanceof InstanceDied;
      world.check(!error || excused, "a trigger throws only when storage fails", error?.stack);
      if (killed) return showAfter(HIDE_SECONDS * 1000);
      if (!error)
        return world.strikes("duplicate wake-up") ? showAfter(RETRY_MS) : queue.delete(message);
      world.count("redelivery");
      if (dequeueCount < MAX_DEQUEUE_COUNT || !hasPoisonQueue) return showAfter(RETRY_MS);
    }
    // On a poison queue the host neither delivers such a message nor moves it, until it expires.
    if (hasPoisonQueue) await world.store.queue(`${name}-poison`).send(text);
    else world.lateWakeUps.push({ text, dueAt: Infinity });
    world.count(hasPoisonQueue ? "poison move" : "wake-up lost");
    await queue.delete(message);
  }

  world.store.onSend((name, { visibleAt }) => pollAfter(name, visibleAt - world.now));
}
