// Compiled by package.test.ts, with `strict` and with the settings of Azure's template. Never run.
import { defineQueue, register, type JobContext, type Json } from "quayside";
import type { BatchJob } from "quayside";
import type { JobStatus, QueueDefinition, RegisterOptions, StepContext } from "quayside";
import { createClient, queueRef, type QueueRef } from "quayside/client";
import { createMemoryQueue, createTestApp, type MemoryQueue } from "quayside/memory";
import { z } from "zod";

type Equal<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<A>(value: A): { is<B>(proof: Equal<A, B>): void };

const lengths = createMemoryQueue(async (word: string) => word.length);
typeOf(lengths.add("a").start()).is<MemoryQueue<string, number>>(true);
lengths.on("processed", (result, message) => {
  typeOf(result).is<number>(true);
  typeOf(message).is<string>(true);
});
lengths.on("retry", ({ message }) => typeOf(message).is<string>(true));
// @ts-expect-error The handler takes strings.
lengths.add(1);
// @ts-expect-error There is no such event.
lengths.on("done", () => {});

const fromMessages = createMemoryQueue((n) => [n], { messages: [1, 2] });
typeOf(fromMessages).is<MemoryQueue<number, number[]>>(true);

const anything = createMemoryQueue((message: unknown) => String(message));
typeOf(createMemoryQueue((n: number) => n, { deadLetterQueue: anything })).is<
  MemoryQueue<number, number>
>(true);
// @ts-expect-error The second queue cannot take this one's messages.
createMemoryQueue((n: number) => n, { deadLetterQueue: lengths });
// @ts-expect-error The handler cannot take these messages.
createMemoryQueue((n: number) => n, { messages: ["a"] });

const orders = defineQueue({
  name: "orders",
  schema: z.object({ sku: z.string() }),
  handler: async (job) => ({ length: job.data.sku.length }),
});
const app = createTestApp({ queues: [orders] });
export async function withSchema() {
  const { id, result } = await app.run(orders, { sku: "A-7" });
  typeOf(result).is<{ length: number } | undefined>(true);
  typeOf((await app.wait(orders, id)).result).is<typeof result>(true);
  typeOf((await app.list(orders, "done"))[0].result).is<typeof result>(true);
  typeOf((await app.get("orders", id)).result).is<unknown>(true);
  // @ts-expect-error The payload does not fit the schema.
  await app.run(orders, { sku: 7 });
}

interface Tree {
  at: Date;
  children: Tree[];
}
const typed = defineQueue({
  name: "typed",
  async handler(job) {
    (await job.step("now", () => new Date())).getTime();
    (await job.step("map", async () => new Map([["a", [BigInt(1)]]]))).get("a")?.[0].toString();
    (
      await job.step("tree", (): Tree => ({ at: new Date(), children: [] }))
    ).children[0].at.getTime();
    const response = await job.step("ping", () => fetch("http://127.0.0.1"));
    // @ts-expect-error A response is not stored.
    void response.status;
    const mixed = await job.step("mixed", () => ({ id: 1, close() {} }));
    typeOf(mixed.id).is<number>(true);
    // @ts-expect-error Nor is a function.
    mixed.close();
    return {
      at: new Date(),
      tags: new Set(["a"]),
      list: [1, undefined],
      named: { name: "a", message: "b" },
    };
  },
});
export async function storedResult() {
  const stored = (await app.run(typed, {})).result!;
  typeOf(stored.at).is<string>(true);
  typeOf(stored.list).is<(number | null)[]>(true);
  typeOf(stored.named.message).is<string>(true);
  // @ts-expect-error JSON holds no set.
  stored.tags.has("a");
}

const trees = defineQueue<Tree>({
  name: "trees",
  handler: (job) => typeOf(job.data.children[0].at).is<string>(true),
});
// @ts-expect-error Without a schema, a date arrives as a string.
defineQueue({ name: "trees", handler: (job: JobContext<Tree>) => job.data.at.getTime() });
const annotated = defineQueue({
  name: "mail",
  handler: (job: JobContext<{ to: string }>) => job.data.to,
});
// @ts-expect-error The handler's annotation types the payload.
annotated.send({ to: 1 });
defineQueue({ name: "dates", schema: z.coerce.date(), handler: (job) => job.data.getTime() });

defineQueue({
  name: "flows",
  async handler(job) {
    typeOf(await job.run("one", orders, { sku: "A-7" })).is<{ length: number }>(true);
    // @ts-expect-error The payload does not fit the child's schema.
    await job.run("two", orders, { sku: 7 });
    const [outcome] = await job.runMany("many", orders, [{ data: { sku: "A-7" } }]);
    typeOf(outcome.result).is<{ length: number } | undefined>(true);
    const schema = z.object({ by: z.string() });
    typeOf(await job.waitForEvent("a", { schema })).is<{ by: string }>(true);
    typeOf(await job.waitForEvent("b", { schema, timeoutSeconds: 1 })).is<
      { by: string } | undefined
    >(true);
    typeOf(job.now()).is<Date>(true);
  },
});

interface Mail {
  to: string;
  kind: "welcome" | "digest";
}
interface Sending {
  percent: number;
  at?: Date;
}
type Status = JobStatus<{ sent: string }, Json<Sending>>;
const mail: Mail = { to: "a", kind: "welcome" };
declare function audit(job: JobContext): void;

export const mails = defineQueue({
  name: "mails",
  example: { to: "a", kind: "digest" },
  async handler(job: JobContext<Mail, Sending>) {
    job.progress({ percent: 50, at: new Date() });
    // @ts-expect-error The progress has another type.
    job.progress("half");
    audit(job);
    return { sent: job.data.to };
  },
});
defineQueue({
  name: "mails",
  // @ts-expect-error The example does not fit the handler.
  example: { to: "a" },
  handler(job: JobContext<Mail>) {
    audit(job);
  },
});

export async function withoutSchema() {
  const { id, progress } = await mails.send(mail);
  typeOf(progress!.percent).is<number>(true);
  typeOf(progress!.at).is<string | undefined>(true);
  typeOf((await mails.get(id))!).is<Status>(true);
  typeOf(await mails.wait(id)).is<Status>(true);
  typeOf(await mails.run(mail, { key: "a", timeoutSeconds: 5 })).is<Status>(true);
  typeOf(await mails.cancel(id)).is<Status>(true);
  for await (const job of mails.list({ state: "done" })) typeOf(job).is<Status>(true);
  // @ts-expect-error A field is missing.
  await mails.send({ to: "a" });
  // @ts-expect-error There is no such kind.
  await mails.sendMany([{ data: { to: "a", kind: "spam" } }]);

  const client = createClient({ url: "http://127.0.0.1:7071" });
  const ref = queueRef<typeof mails>("mails");
  for (const job of [
    await app.run(mails, mail),
    await app.wait(mails, id),
    await app.get(mails, id),
    ...(await app.list(mails, "done")),
    await client.send(ref, mail),
    await client.get(ref, id),
    await client.wait(mails, id),
    await client.run(ref, mail, { timeoutSeconds: 5 }),
    await client.cancel(mails, id),
  ]) {
    typeOf(job.result!.sent).is<string>(true);
    typeOf(job.progress!.percent).is<number>(true);
  }
  // @ts-expect-error A field is missing.
  await app.run(mails, { to: "a" });
  // @ts-expect-error So it is here.
  await client.send(ref, { to: "a" });
}

defineQueue({
  name: "campaigns",
  async handler(job) {
    job.progress("Any value will do until a type is named.");
    await job.send("one", mails, { to: "a", kind: "digest" });
    typeOf(await job.run("two", mails, mail)).is<{ sent: string }>(true);
    const [outcome] = await job.runMany("three", mails, [{ data: mail }]);
    typeOf(outcome.result!).is<{ sent: string }>(true);
    // @ts-expect-error A field is missing.
    await job.send("four", mails, { to: "a" });
    // @ts-expect-error So it is here,
    await job.sendMany("five", mails, [{ data: { to: "a" } }]);
    // @ts-expect-error and here,
    await job.run("six", mails, { to: "a" });
    // @ts-expect-error and here.
    await job.runMany("seven", mails, [{ data: { to: "a" } }]);
  },
});

type Change =
  { type: "add"; tags: readonly string[] } | { type: "set"; to: Record<string, unknown> };
const changes = defineQueue({
  name: "changes",
  handler: (job: JobContext<Change>) => job.data.type,
});
changes.sendMany([{ data: { type: "add", tags: [] } }, { data: { type: "set", to: { a: 1 } } }]);
// @ts-expect-error These fields belong to different members.
changes.send({ type: "add", to: {} });
defineQueue({ name: "lists", handler: ({ data }: JobContext<Mail[]>) => data }).send([mail]);
defineQueue({ name: "files", handler: ({ text }: JobContext<Uint8Array>) => text }).send(
  new Uint8Array(),
);

const Word = z.string().transform((word) => word.length);
const words = defineQueue({
  name: "words",
  schema: Word,
  handler: (job: JobContext<z.output<typeof Word>, Sending>) => job.data,
});
// @ts-expect-error The handler does not take what the schema gives.
defineQueue({ name: "words", schema: Word, handler: (job: JobContext<Mail>) => job.data });

export async function withTypeArguments(anything: unknown) {
  typeOf((await words.send("rope")).progress!.percent).is<number>(true);

  const partly = defineQueue<Mail>({ name: "mails", handler: () => anything });
  const { result } = await partly.send(mail);
  // @ts-expect-error The result's type is not inferred, and the error says what to do.
  void result.sent;
  void [
    (result as { sent: string }).sent,
    result as string,
    typeof result === "number" && result.toFixed(),
  ];
  const fully = defineQueue<Mail, number>({ name: "mails", handler: (job) => job.data.to.length });
  typeOf((await fully.send(mail)).result).is<number | undefined>(true);
  // @ts-expect-error The handler returns another type.
  defineQueue<Mail, number>({ name: "mails", handler: (job) => job.data.to });
}

export const anyQueues: QueueDefinition[] = [mails, orders, typed, trees, words];
export const named: QueueDefinition<Mail, { sent: string }> = mails;
anyQueues.push(named);
export function forAnyQueue<Input, Result>(
  queue: QueueDefinition<Input, Result>,
  data: Input,
  job: JobContext,
) {
  void queue.schedule("daily", { cron: "@daily", data });
  register({ queues: [queue], schedules: [{ name: "daily", cron: "@daily", queue, data }] });
  return [job.run("child", queue, data), app.run(queue, data)];
}

const timing = { name: "daily", cron: "0 6 * * *" };
const cleanUp = defineQueue({
  name: "clean-up",
  handler: (job: JobContext<{ days?: number }>) => job.data,
});
const ticks = defineQueue<void>({ name: "ticks", handler() {} });
const queues = [mails, orders, cleanUp, typed, ticks];
mails.schedule("daily", { cron: "0 6 * * *", data: { to: "a", kind: "digest" } });
cleanUp.schedule("daily", { cron: "0 6 * * *" });
// @ts-expect-error This queue needs data.
mails.schedule("daily", { cron: "0 6 * * *" });
// @ts-expect-error The data does not fit.
cleanUp.schedule("daily", { cron: "0 6 * * *", data: { days: "7" } });

register({
  queues,
  schedules: [
    { ...timing, queue: mails, data: { to: "a", kind: "digest" } },
    { ...timing, queue: orders, data: { sku: "A-7" }, timeZone: "Europe/Oslo" },
    { ...timing, queue: cleanUp },
    { ...timing, queue: typed },
    { ...timing, queue: ticks },
    { ...timing, queue: "mails", data: "A name carries no types." },
  ],
});
register({
  queues,
  schedules: [
    // @ts-expect-error There is no such kind.
    { ...timing, queue: mails, data: { to: "a", kind: "spam" } },
    // @ts-expect-error This data is for another queue.
    { ...timing, queue: orders, data: mail },
    // @ts-expect-error This queue needs data.
    { ...timing, queue: mails },
    // @ts-expect-error There is no such option.
    { ...timing, queue: cleanUp, timezone: "UTC" },
  ],
});
// @ts-expect-error A schedule needs a queue.
register({ queues, schedules: [timing] });
createTestApp({ queues, schedules: [{ ...timing, queue: mails, data: mail }] });
// @ts-expect-error This queue needs data.
createTestApp({ queues, schedules: [{ ...timing, queue: mails }] });

const schedules = [
  { ...timing, queue: mails, data: mail },
  { ...timing, queue: orders, data: { sku: "A-7" } },
  { ...timing, queue: cleanUp },
];
register({ queues, schedules });
register({ queues, schedules: [...schedules, { ...timing, queue: words, data: "rope" }] });
register({
  queues,
  schedules: ["a", "b"].map((sku) => ({ ...timing, queue: orders, data: { sku } })),
});
// @ts-expect-error A list that is built is checked too.
register({ queues, schedules: [1, 2].map((sku) => ({ ...timing, queue: orders, data: { sku } })) });
register({ queues, schedules: [cleanUp, ticks, typed].map((queue) => ({ ...timing, queue })) });
register({ queues, schedules: anyQueues.map((queue) => ({ ...timing, queue })) });
register({ queues, schedules: process.env.CI ? [] : [{ ...timing, queue: mails, data: mail }] });
const options: RegisterOptions = { queues, schedules };
register(options);
createTestApp(options);

const addressed = defineQueue({
  name: "addressed",
  handler: (job: JobContext<{ to: string }>) => job.data,
});
const handler = (job: JobContext<Mail>) => job.data.to;
for (const deadLetterQueue of [mails, addressed, typed, named, "by-name"]) {
  defineQueue({ name: "mails", handler, deadLetterQueue }).send(mail);
  defineQueue<Mail>({ name: "mails", handler, deadLetterQueue });
}
// @ts-expect-error That queue takes other payloads.
defineQueue({ name: "mails", handler, deadLetterQueue: orders });
// @ts-expect-error That queue needs a field which these payloads lack.
defineQueue<{ to: string }>({ name: "addressed", handler() {}, deadLetterQueue: mails });
// A method is read after the other options: always before TypeScript 6, and since then if it uses `this`.
defineQueue({
  name: "mails",
  deadLetterQueue: addressed,
  handler(job: JobContext<Mail>) {
    job.log(this);
  },
}).send(mail);
defineQueue({
  name: "mails",
  // @ts-expect-error It is checked all the same.
  deadLetterQueue: orders,
  handler(job: JobContext<Mail>) {
    job.log(this);
  },
});

// The copy is the JSON that was sent, and not what the schema made of it.
const texts = defineQueue({ name: "texts", handler: (job: JobContext<string>) => job.data });
const numbers = defineQueue({ name: "numbers", handler: (job: JobContext<number>) => job.data });
defineQueue({
  name: "words",
  schema: Word,
  handler: (job) => job.data.toFixed(),
  deadLetterQueue: texts,
});
// @ts-expect-error It would be sent a string.
defineQueue({ name: "words", schema: Word, handler() {}, deadLetterQueue: numbers });
const dated = defineQueue({ name: "dated", schema: z.object({ at: z.string() }), handler() {} });
defineQueue<Tree>({ name: "forest", handler() {}, deadLetterQueue: dated });
defineQueue<Tree>({ name: "forest", handler() {}, deadLetterQueue: trees });

register({
  queues,
  hooks: [{ name: "in", verify: "github", secretSetting: ["OLD", "NEW"], queue: typed }],
});

const events = {
  approval: z.object({ by: z.string() }),
  count: z.string().transform((word) => word.length),
  nudge: z.undefined(),
};
export const sagas = defineQueue({
  name: "sagas",
  version: 2,
  schema: z.object({ sku: z.string() }),
  async handler(job) {
    audit(job);
    typeOf(job.version).is<number>(true);
    typeOf(await job.step("key", () => job.stepKey())).is<string>(true);
    const tried = await job.step("ship", ({ signal, attempt }) => signal.aborted || attempt, {
      attempts: 5,
      backoffSeconds: (attempt) => attempt * 2,
      timeoutSeconds: 20,
    });
    typeOf(tried).is<number | true>(true);
    await job.step("list", (page = 1) => page);
    await job.step("pay", async () => ({ at: new Date() }), {
      undo: (payment, { signal }) => signal.aborted || typeOf(payment.at).is<Date>(true),
    });
    await job.step("pay", ({ attempt }) => attempt, {
      undo: (value) => typeOf(value).is<number>(true),
    });
    // @ts-expect-error An undo gets the step's value.
    await job.step("pay", () => 1, { undo: (id: string) => id });
    // @ts-expect-error Without options, the function is given nothing.
    await job.step("ship", ({ signal }: StepContext) => signal.aborted);
    // @ts-expect-error There is no such option.
    await job.step("ship", () => 1, { retries: 5 });

    typeOf(await job.waitForEvent("approval")).is<{ by: string }>(true);
    typeOf(await job.waitForEvent("count", { timeoutSeconds: 1 })).is<number | undefined>(true);
    const schema = z.object({ by: z.literal("finance") });
    typeOf(await job.waitForEvent("approval", { schema })).is<{ by: "finance" }>(true);
    // @ts-expect-error There is no such event.
    await job.waitForEvent("aproval");
    // @ts-expect-error The schema gives the type, whatever the caller hopes for.
    const hoped: string = await job.waitForEvent("count");
    void hoped;

    const first = await job.race({
      approved: job.waitForEvent("approval"),
      shipped: job.run("child", orders, job.data),
      late: job.sleep("late", 60),
    });
    typeOf(first.name).is<"approved" | "shipped" | "late">(true);
    if (first.name === "approved") typeOf(first.value).is<{ by: string }>(true);
    if (first.name === "shipped") typeOf(first.value).is<{ length: number }>(true);
    // @ts-expect-error A race takes waits, and not functions.
    await job.race({ late: () => job.sleep("late", 60) });
    return first.name;
  },
  events,
});
sagas.sendEvent("id", "approval", { by: "finance" }, { key: "first" });
sagas.sendEvent({ key: "A-7" }, "count", "rope");
sagas.sendEvent("id", "nudge");
// @ts-expect-error There is no such event.
sagas.sendEvent("id", "aproval", { by: "finance" });
// @ts-expect-error The sender gives what the schema takes.
sagas.sendEvent("id", "count", 4);
// @ts-expect-error This event needs data.
sagas.sendEvent("id", "approval");
const remote = createClient({ url: "http://127.0.0.1:7071" });
for (const queue of [sagas, queueRef<typeof sagas>("sagas")]) {
  remote.sendEvent(queue, { key: "A-7" }, "approval", { by: "finance" }, { key: "first" });
  remote.sendEvent(queue, "id", "nudge");
  // @ts-expect-error There is no such event.
  remote.sendEvent(queue, "id", "aproval", { by: "finance" });
  // @ts-expect-error This data is for another event.
  remote.sendEvent(queue, "id", "count", { by: "finance" });
  // @ts-expect-error This event needs data.
  remote.sendEvent(queue, "id", "approval");
}
export function toAnyQueue<Queue extends QueueRef>(queue: Queue, name: string, data: unknown) {
  const targets = ["sagas", { name: "sagas" }, mails, queueRef("sagas"), queue];
  for (const target of targets) void remote.sendEvent(target, "id", name);
  void remote.sendEvent(queueRef<typeof mails>("mails"), "id", name, data);
  return remote.sendEvent(queue, "id", name, data, { signal: AbortSignal.timeout(1000) });
}
app.deploy({ queues: [sagas, mails], schedules: [{ ...timing, queue: mails, data: mail }] });
// @ts-expect-error This queue needs data.
app.deploy({ queues, schedules: [{ ...timing, queue: mails }] });
app.redrive(sagas, { from: "approval", acceptChanges: true });
// @ts-expect-error Only a redrive takes that.
app.discard(sagas, { retrySteps: true });
anyQueues.push(sagas);
export const loosely: QueueDefinition<{ sku: string }, string> = sagas;
register({ queues: [sagas, mails] });
forAnyQueue(sagas, { sku: "A-7" }, {} as JobContext);

// An annotation names the events too, or else leaves only the sender typed.
defineQueue({
  name: "mails",
  events,
  async handler(job: JobContext<Mail, unknown, typeof events>) {
    typeOf(await job.waitForEvent("count")).is<number>(true);
  },
}).send(mail);
// @ts-expect-error The sender gives what the schema takes.
defineQueue({ name: "mails", events, handler }).sendEvent("id", "count", 4);
defineQueue<Mail>({ name: "mails", events, handler }).sendEvent("id", "count", "rope");
// @ts-expect-error An event needs a schema.
defineQueue({ name: "mails", events: { approval: true }, handler });

// Without `events`, any name and data will do.
defineQueue({
  name: "untyped",
  async handler(job) {
    typeOf(await job.waitForEvent<Mail>("any")).is<Mail>(true);
    typeOf(await job.waitForEvent(job.id)).is<unknown>(true);
  },
}).sendEvent("id", mail.to, mail, { key: "first" });

// A batch handler's jobs are typed as a plain one's, and each has one of the results.
const skus = defineQueue({
  name: "skus",
  schema: z.object({ sku: z.string() }),
  batch: { size: 500, seconds: 2 },
  async handler(jobs, { signal }) {
    typeOf(signal).is<AbortSignal>(true);
    for (const job of jobs) {
      typeOf(job.data).is<{ sku: string }>(true);
      job.fail(new Error());
      // @ts-expect-error It has no steps.
      job.step("a", () => {});
    }
    return jobs.map((job) => new Date(job.data.sku));
  },
});
skus.get("id").then((job) => typeOf(job!.result!).is<string>(true));
// @ts-expect-error The schema types its sends.
skus.send({ sku: 1 });
const batch = { size: 2 };
const mailBatches = defineQueue({
  name: "mails",
  batch,
  handler: (jobs: BatchJob<Mail>[]) => jobs.map(async (job) => job.data.to.length),
});
mailBatches.send(mail);
defineQueue({
  name: "parent",
  async handler(job) {
    typeOf(await job.run("one", skus, { sku: "A-7" })).is<string>(true);
    const [first] = await job.runMany("all", mailBatches, [{ data: mail }]);
    typeOf(first!.result!).is<number>(true);
  },
});
register({ queues: [skus, mailBatches, defineQueue({ name: "any", batch, handler() {} })] });
// @ts-expect-error It takes a list of jobs.
defineQueue({ name: "mails", batch, handler: (job: JobContext<Mail>) => job.data });
// @ts-expect-error A call has the jobs of many tenants.
defineQueue({ name: "mails", batch, perTenant: { concurrency: 1 }, handler() {} });
