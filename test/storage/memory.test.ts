import { expect, test } from "vitest";
import { createManualClock } from "../../shared/base/manual-clock.js";
import { createMemoryStore } from "../../shared/storage/memory.js";
import { scan } from "../../shared/storage/scan.js";
import { ALL, insert, inserts } from "./helpers.js";
import { seeded } from "../support/seeded.js";

test("no caller shares bytes with the store", async () => {
  const { table, blobs } = createMemoryStore({ now: () => 0 });
  const given = Buffer.from([1]);
  await table.commit("p", [insert("k", { v: given })]);
  await blobs.put("b", given);
  const read = async () =>
    [
      (await table.get("p", "k"))?.fields.v,
      (await table.list("p", ALL)).items[0].fields.v,
      await blobs.get("b"),
    ] as Uint8Array[];
  for (const copy of [given, ...(await read())]) copy.fill(9);
  expect((await read()).map((copy) => copy[0])).toEqual([1, 1, 1]);
});

test("given randomness, pages are full, short or empty, and a scan misses nothing", async () => {
  const { table } = createMemoryStore({ now: () => 0, random: seeded(7) });
  await table.commit("p", inserts("abcde"));
  const sizes = new Set<number>();
  for (let round = 0; round < 200; round++) {
    const page = await table.list("p", { ...ALL, limit: 3 });
    sizes.add(page.items.length);
    expect(page.cursor).toBeDefined();
    expect(await scan(table, "p", ALL, 10)).toEqual(table.rows("p"));
  }
  expect([...sizes].sort()).toEqual([0, 1, 2, 3]);
});

test("a listener sees each committed change once it is applied", async () => {
  const { table } = createMemoryStore({ now: () => 0 });
  const seen: unknown[] = [];
  const stop = table.onChange((partition, changes) => {
    const pairs = changes.map(({ key, before, after }) => [key, before?.fields.v, after?.fields.v]);
    seen.push([table.rows(partition).length, ...pairs]);
  });
  const [etag] = await table.commit("p", [insert("a", { v: "1" }), insert("b", { v: "2" })]);
  await expect(table.commit("p", [insert("a")])).rejects.toThrow();
  const [next] = await table.commit("p", [
    { type: "update", key: "a", etag, fields: { v: "3" } },
    { type: "delete", key: "b" },
  ]);
  await table.delete("p", "a", next);
  stop();
  await table.commit("q", [insert("a")]);
  expect(seen).toEqual([
    [2, ["a", undefined, "1"], ["b", undefined, "2"]],
    [1, ["a", "1", "3"], ["b", "2", undefined]],
    [0, ["a", "3", undefined]],
  ]);
  expect(table.partitions()).toEqual(["q"]);
});

test("queues show their messages and when the next is visible", async () => {
  const clock = createManualClock(0);
  const store = createMemoryStore({ now: clock.now });
  const sent: string[] = [];
  store.onSend((queue, { text }, connection) => sent.push(`${connection} ${queue} ${text}`));
  const queue = store.queue("one");
  await store.queue("unused").receive(1, 1);
  expect(store.nextVisibleAt()).toBeUndefined();
  await queue.send("a", 5);
  await store.queue("one", "Other").send("b", 9);
  expect(sent).toEqual(["AzureWebJobsStorage one a", "Other one b"]);
  expect(store.queueNames()).toEqual(["one"]);
  expect(store.nextVisibleAt()).toBe(5000);

  await clock.advance(5000);
  const [first] = await queue.receive(32, 600);
  expect(queue.messages()).toMatchObject([{ text: "a", visibleAt: 605_000 }]);
  expect(store.nextVisibleAt()).toBe(9000);
  expect(queue.setVisibleAt(first, 5000)).toBe(true);
  const [second] = await queue.receive(32, 600);
  expect(queue.setVisibleAt(first, 5000)).toBe(false);
  await queue.delete(second);
  expect(queue.nextVisibleAt()).toBeUndefined();
});
