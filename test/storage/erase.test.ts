import { expect, test } from "vitest";
import { defineQueue } from "../../shared/memory/index.js";
import { prefixRange, scan } from "../../shared/storage/scan.js";
import { memoryApp } from "../support/memory-app.js";
import { realClock } from "../support/served-app.js";
import { useAzurite } from "../support/use-azurite.js";
import { azureStore } from "./helpers.js";

const azurite = useAzurite();
const SECRET = "Ann Berg";

/** The partitions and blobs that hold the text. */
async function holding({ table, blobs }, text) {
  const found = [];
  const { from, to } = prefixRange("");
  for (let name = from; (name = await table.nextPartition(name, to));) {
    const rows = await scan(table, name, { from, to }, Infinity);
    const values = rows.flatMap(({ fields }) => Object.values(fields));
    if (values.some((value) => Buffer.from(value).includes(text))) found.push(name);
  }
  for (const { name } of (await blobs.list("")).items)
    if (Buffer.from(await blobs.get(name)).includes(text)) found.push(name);
  return found;
}

test("an erase leaves nothing on Azurite, even in a field that a shorter record does not need", async () => {
  // The result is kept in a row, where its escapes make it take two fields.
  const parts = defineQueue({ name: "parts", handler: () => `"${SECRET}"`.repeat(5000) });
  const work = defineQueue({
    name: "work",
    handler: async (job) => void (await job.run("part", parts, 1, { tenant: "t" })),
  });
  const store = azureStore(azurite.connectionString);
  const app = memoryApp({ queues: [work, parts] }, undefined, undefined, { clock: realClock() });
  // Only the wake-ups stay in memory, where the app can listen for them.
  app.deploy(undefined, { store: { ...app.store, table: store.table, blobs: store.blobs } });
  app.listen();
  const { api } = app;
  const { id, state } = (await api.post("/queues/work/jobs", {}, { prefer: "wait=60" })).body;
  expect(state).toBe("done");
  const inFamily = async () => (await holding(store, SECRET)).some((name) => /^family/.test(name));
  expect(await inFamily()).toBe(true);
  expect((await api.post("/manage/queues/parts/erase", { tenant: "t" })).body.count).toBe(1);
  expect(await inFamily()).toBe(false);
  expect((await api.post("/manage/queues/work/erase", { ids: [id] })).body.count).toBe(1);
  expect(await holding(store, SECRET)).toEqual([]);
});
