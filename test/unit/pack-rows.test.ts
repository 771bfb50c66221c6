import { expect, test, vi } from "vitest";
import { defineQueue } from "../../shared/app/define-queue.js";
import { send, sendMany } from "../../shared/app/send.js";
import { stateOf } from "../../shared/engine/engine.js";
import { claim, settle } from "../../shared/model/transitions.js";
import { listJobs } from "../../shared/operations/lookup.js";
import { cancelJob } from "../../shared/operations/manage.js";
import { queueStatus } from "../../shared/operations/status.js";
import { commit, REMOVE } from "../../shared/records/commit.js";
import { rangeAfter, scanShard, visitRows } from "../../shared/records/indexes.js";
import { requireQueue } from "../../shared/records/queues.js";
import { idOf, indexRange, readJob } from "../../shared/records/rows.js";
import { scan } from "../../shared/storage/scan.js";
import { pagesOf } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";

const start = (job, now) => claim(job, { holder: "h", leaseEnd: now + 1 }, now);

/** Two instances, and `count` keyed jobs that the first has stored. */
async function stored(count: number) {
  let pages = 0;
  const random = () => (++pages * 0.618) % 1;
  const queues = [defineQueue({ name: "work", handler() {} })];
  const { store, engine, addInstance } = memoryApp({ queues }, undefined, random);
  const other = addInstance().engine;
  const items = Array.from({ length: count }, (_, n) => ({ data: n, key: `k${n}` }));
  const ids = (await sendMany(engine, "work", items)).jobs.map(({ id }) => id);
  const queue = await requireQueue(engine, "work");
  const change = async (chosen: string[], decide) =>
    Promise.all(chosen.map((id) => commit(engine, queue, { id, decide })));
  const changeCopies = (by, copies, decide) =>
    Promise.all(copies.map((known) => commit(by, queue, { id: known.job.id, known, decide })));
  return { store, engine, other, queue, items, ids, change, changeCopies };
}

test("a pack's whole life writes its jobs' rows and little else", async () => {
  const { store, ids, change, queue } = await stored(320);
  let writes = 0;
  store.table.onChange((_partition, changes) => (writes += changes.length));
  await change(ids, start);
  await change(ids, (job, now) => settle(job, "h", { type: "done" }, queue, now));
  expect(writes).toBe(2 * (320 + 3 * 16));
});

test("a conflict on a shard's counts has no job read again", async () => {
  const { store, engine, queue, ids, changeCopies } = await stored(64);
  const copies = await Promise.all(ids.map((id) => readJob(engine, queue, id)));
  for (const counter of stateOf(engine, queue).counters.values()) counter.etag = "stale";
  const get = vi.spyOn(store.table, "get");
  await changeCopies(engine, copies, start);
  expect(get.mock.calls.filter(([, key]) => key.startsWith("job|"))).toEqual([]);
  expect((await queueStatus(engine, queue)).counts).toMatchObject({ queued: 0, running: 64 });
});

test("a list gives each job once while others leave the rows that it pages through", async () => {
  const { engine, other, queue, ids } = await stored(200);
  const [listed, cancelled] = [[] as string[], new Set<string>()];
  await pagesOf(async (cursor) => {
    const page = await listJobs(engine, queue, { state: "queued", limit: 7, cursor });
    listed.push(...page.jobs.map(({ id }) => id));
    // The job that the cursor names, and one not yet listed, go to the two instances in turn.
    const unseen = ids.find((id) => !listed.includes(id) && !cancelled.has(id));
    await cancelJob(engine, queue, listed.at(-1));
    if (unseen) cancelled.add((await cancelJob(other, queue, unseen)).id);
    return page;
  });
  expect(listed.toSorted()).toEqual(ids.filter((id) => !cancelled.has(id)).sort());
  const { counts } = await queueStatus(engine, queue);
  expect(counts.queued + counts.cancelled).toBe(200);
});

test("a stale removal of a whole pack spares a job that has come back under its id", async () => {
  const { engine, other, queue, items, ids, change, changeCopies } = await stored(64);
  await change(ids, start);
  await change(ids, (job, now) => settle(job, "h", { type: "done" }, queue, now));
  const copies = await Promise.all(ids.map((id) => readJob(other, queue, id)));
  const decide = (job) => (job?.state === "done" ? REMOVE : undefined);
  expect(copies[0].job.packRow).toBeDefined();

  await change([ids[0]], decide);
  await sendMany(engine, "work", [items[0]]);
  await changeCopies(other, copies, decide);
  expect((await queueStatus(engine, queue)).counts).toMatchObject({ queued: 1, done: 0 });
  expect((await readJob(engine, queue, ids[0])).job.state).toBe("queued");
});

/** A shard with several shared rows, read a row a page. Its first row is replaced once read. */
async function replacedBetweenPages() {
  const { store, engine, queue, ids } = await stored(1100);
  const read = (range, limit) => scanShard(engine, queue, ids[0].charAt(0), range, limit);
  const rows = await read(indexRange("queued"), Infinity);
  const list = store.table.list.bind(store.table);
  let replaced = false;
  vi.spyOn(store.table, "list").mockImplementation(async (partition, { from, to, cursor }) => {
    // Azure may end a page anywhere, so the next can start just past the last row.
    const [row] = await scan({ ...store.table, list }, partition, { from: cursor ?? from, to }, 1);
    if (!replaced && row?.fields.ids === rows[0].fields.ids) {
      replaced = true;
      await cancelJob(engine, queue, idOf(rows[0]));
    }
    return row ? { items: [row], cursor: `${row.key} ` } : { items: [] };
  });
  return { engine, queue, read, rows };
}

test("a read that starts in a shared row is not cut short when that row is replaced", async () => {
  const { read, rows } = await replacedBetweenPages();
  const next = rows.findIndex(({ fields }) => fields.ids !== rows[0].fields.ids);
  const found = await read(rangeAfter(indexRange("queued"), rows[next - 1].key), 1);
  expect(found.map(idOf)).toEqual([idOf(rows[next])]);
});

test("a count takes no job twice when its shared row is replaced", async () => {
  const { engine, queue } = await replacedBetweenPages();
  expect(await visitRows(engine, queue, indexRange("queued"), Infinity)).toBe(1100);
});

test("a hundred sends of one key at once make one job, in a few transactions", async () => {
  const { store, engine } = await stored(0);
  const commits = vi.spyOn(store.table, "commit");
  const sends = Array.from({ length: 100 }, () => send(engine, "work", 1, { key: "once" }));
  // The clock stands still, so a send that backed off would never end.
  const replies = await Promise.all(sends);
  expect(replies.filter(({ duplicate }) => !duplicate)).toHaveLength(1);
  const ofJobs = commits.mock.calls.filter(([partition]) => partition !== "app");
  expect(ofJobs.length).toBeLessThanOrEqual(3);
});
