/** What the scenes of a recording are played with: the release named in the command, and its storage. */
import { createManualClock } from "../../shared/base/manual-clock.js";
import { createMemoryStore } from "../../shared/storage/memory.js";
import { defineTheApp, LARGE } from "./app.js";
import { never, startInstance } from "./instance.js";
import { loadRelease, VERSIONS } from "./releases.js";

// Stored stacks would otherwise hold the paths of the machine that records them.
Error.prepareStackTrace = (error, frames) =>
  [error, ...frames.map((frame) => `    at ${frame.getFunctionName()}`)].join("\n");

export const version = VERSIONS.find((name) => name === process.argv[2]);
if (!version) throw new Error(`Name the release to record: ${VERSIONS.join(" or ")}.`);
export const clock = createManualClock(Date.parse("2025-03-01T23:50:00Z"));
export const store = createMemoryStore({ now: clock.now });
export const advanceTo = (time: string) => clock.advance(Date.parse(time) - clock.now());

/** What the release told its users, for the test to hold today's code to. */
export const notes: Record<string, unknown> & { ids; idempotencyKeys } = {
  ids: {},
  idempotencyKeys: {},
};

/** A job's payload, or a step's name, says how it ends. */
function endAs(text: string) {
  if (text.includes("hangs")) return never();
  if (text.includes("fails")) throw new Error("The card was declined.");
  if (text.includes("dies")) throw new code.PermanentError("The account is closed.");
  if (text.includes("postpones")) throw new code.RetryAfter(120);
  return text.includes("large result") ? LARGE : { wei: 12345678901234567890n };
}

function finish(job) {
  notes.idempotencyKeys[job.id] = job.idempotencyKey;
  return endAs(job.text);
}

let seed = 1;
const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
export let code, instance;

/** Kills the instance and starts another, which gets no answer to the writes that `stalls` picks. */
export function restart(
  stalls: (partition: string, key: string) => boolean = () => false,
  { release = version, lastQueue = "old-name" } = {},
) {
  instance?.kill();
  code = loadRelease(release);
  const work = (_, step) => endAs(step);
  const app = defineTheApp(code, { version: release, lastQueue, finish, work, clock });
  const around = (call, method, [partition, operations]) =>
    method === "commit" && stalls(partition, operations[0].key) ? never() : call();
  instance = startInstance(code, app, { store, clock, random, around });
}

export async function call(...request) {
  const { status, body } = await instance.api(...request);
  if (status >= 300) throw new Error(`${request[1]}: ${body.detail}`);
  return body;
}

/** Submits a job whose payload is its name, unless another is given. */
export async function submit(
  queue,
  name,
  query = "",
  [body, type] = [`"${name}"`, "application/json"],
) {
  const job = await call("POST", `/queues/${queue}/jobs?${query}`, body, { "content-type": type });
  return (notes.ids[name] = job.id);
}

export async function submitPack(queue, name, count) {
  const items = Array.from({ length: count }, (_, i) => ({ data: `${name} ${i}` }));
  const { jobs } = await call("POST", `/queues/${queue}/batch?group=import`, items);
  jobs.forEach(({ id }, i) => (notes.ids[`${name} ${i}`] = id));
}

/** Takes every visible message off a wake-up queue. */
export async function take(queue) {
  const wakeUps = store.queue(`quayside-${queue}`);
  const messages = await wakeUps.receive(32, 600);
  for (const message of messages) await wakeUps.delete(message);
  return messages;
}

/** Moves those messages to the poison queue, as the host does when it gives up on them. */
export async function poison(queue) {
  for (const { text } of await take(queue))
    await store.queue(`quayside-${queue}-poison`).send(text);
}

/** Delivers a queue's wake-ups until there are no more. */
export async function run(queue) {
  for (let messages; (messages = await take(queue)).length > 0;) {
    for (const message of messages) void instance.triggers.get(`quayside-${queue}`)(message);
    await clock.advance(50);
  }
}
