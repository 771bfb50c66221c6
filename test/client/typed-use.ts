// Compiled by package.test.ts, and never run.
import { defineQueue } from "quayside";
import { createClient, queueRef } from "quayside/client";
import { z } from "zod";

const orders = defineQueue({
  name: "orders",
  schema: z.object({ sku: z.string() }),
  handler: async (job) => ({ length: job.data.sku.length }),
});
const client = createClient({ url: "http://127.0.0.1:7071" });

for (const queue of [orders, queueRef<typeof orders>("orders")]) {
  const { id } = await client.send(queue, { sku: "A-7" });
  const { result } = await client.wait(queue, id);
  result?.length.toFixed();
  // @ts-expect-error The result has no such field.
  result?.sku.trim();
  // @ts-expect-error The payload does not fit the schema.
  await client.send(queue, { sku: 7 });
  // @ts-expect-error Nor does this item's.
  await client.sendMany(queue, [{ data: {} }]);
}

(await client.sendEvent(orders, "id", "approval", { by: "finance" })).duplicate.valueOf();
(await client.wait(orders, { key: "A-7", tenant: "acme" })).result?.length.toFixed();
// @ts-expect-error A job is named by its id or its key.
await client.cancel(orders, { tenant: "acme" });
await client.send("any-name", { any: "payload" });
await client.send(orders, { sku: "A-7" }, { tenant: "acme", debounce: { key: "A-7", seconds: 5 } });
// @ts-expect-error There is no such priority.
await client.sendMany("any-name", [{ data: 1, priority: "urgent" }]);
client.subscribe<{ sku: string }>("pull-queue", (job) => job.data.sku.trim());
