// Compiled by package.test.ts, and never run.
import { defineQueue, type JobContext } from "quayside";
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
const { id, result } = await app.run(orders, { sku: "A-7" });
typeOf(result).is<{ length: number } | undefined>(true);
typeOf((await app.wait(orders, id)).result).is<typeof result>(true);
typeOf((await app.list(orders, "done"))[0].result).is<typeof result>(true);
typeOf((await app.get("orders", id)).result).is<unknown>(true);
// @ts-expect-error The payload does not fit the schema.
await app.run(orders, { sku: 7 });

interface Tree {
  at: Date;
  children: Tree[];
}
const typed = defineQueue({
  name: "typed",
  async handler(job) {
    (await job.step("now", () => new Date())).getTime();
    (await job.step("map", async () => new Map([["a", [1n]]]))).get("a")?.[0].toString();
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
const stored = (await app.run(typed, {})).result!;
typeOf(stored.at).is<string>(true);
typeOf(stored.list).is<(number | null)[]>(true);
typeOf(stored.named.message).is<string>(true);
// @ts-expect-error JSON holds no set.
stored.tags.has("a");

defineQueue<Tree>({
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
await annotated.send({ to: 1 });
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
