import { expect, test } from "vitest";
import { defineQueue } from "../../shared/app/define-queue.js";
import { sendMany } from "../../shared/app/send.js";
import { sleep } from "../../shared/base/clock.js";
import { receive } from "../../shared/execution/pull/receive.js";
import { finishJob } from "../../shared/execution/pull/settle.js";
import { manageJobs } from "../../shared/operations/manage.js";
import { queueStatus } from "../../shared/operations/status.js";
import { requireQueue } from "../../shared/records/queues.js";
import { StorageError } from "../../shared/storage/store.js";
import { items, pagesOf, sum } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";

/** A queue whose jobs start only when the test takes them. */
async function newQueue() {
  const queues = [defineQueue({ name: "lines", handler() {} })];
  const { clock, engine } = memoryApp({ queues }, "2031-01-01T10:00Z");
  const queue = await requireQueue(engine, "lines");
  return {
    clock,
    engine,
    queue,
    send: (count: number, options: object) => sendMany(engine, "lines", items(count, options)),
    take: () => receive(engine, queue, { max: 10, waitSeconds: 0, leaseSeconds: 3600 }),
    status: () => queueStatus(engine, queue),
  };
}

test("cancelling a group passes its order key to none of its jobs, however many", async () => {
  const { engine, queue, send, take, status } = await newQueue();
  await send(1100, { orderKey: "a", group: "mistake" });
  await send(1, { orderKey: "a", data: "kept" });
  let promoted = 0;
  engine.changes.on("lines", ({ before }) => {
    if (before?.group === "mistake" && before.sequence! > 0 && !before.blocked) promoted++;
  });
  const cancel = (cursor) => manageJobs(engine, queue, "cancel", { group: "mistake", cursor });
  const total = sum((await pagesOf(cancel)).map(({ count }) => count));
  expect({ total, promoted }).toEqual({ total: 1100, promoted: 0 });
  expect((await status()).counts.queued).toBe(1);
  expect((await take()).map(({ bodyBase64 }) => atob(bodyBase64))).toEqual(['"kept"']);
});

test("oldestQueuedSeconds counts the wait behind an order key, as its line moves", async () => {
  const { clock, engine, queue, send, take, status } = await newQueue();
  const oldest = async () => (await status()).oldestQueuedSeconds;
  await send(2, { orderKey: "a" });
  await clock.advance(500_000);
  await send(50, { orderKey: "a" });
  await clock.advance(100_000);
  const seen = [await oldest()];
  for (let i = 0; i < 2; i++) {
    const [head] = await take();
    seen.push(await oldest());
    await finishJob(engine, queue, head!.receipt, undefined);
    seen.push(await oldest());
  }
  expect(seen).toEqual([600, 600, 600, 100, 100]);
});

test("the next job of an order key is sent on when its scheduler meets a storage failure", async () => {
  const started = [];
  async function handler({ data }) {
    started.push(data);
    await sleep(app.clock, 5000);
  }
  const work = defineQueue({ name: "work", handler });
  const app = memoryApp({ queues: [work] });
  await work.sendMany([1, 2].map((data) => ({ data, orderKey: "k" })));
  await app.advance(4);
  const { table } = app.store;
  const { get } = table;
  table.get = (partition, key) => {
    if (key !== "queue|work") return get(partition, key);
    table.get = get;
    return Promise.reject(new StorageError("Storage is down."));
  };
  await app.advance(4);
  expect(started).toEqual([1, 2]);
  expect(app.logs).toContainEqual(expect.stringMatching(/down/));
});
