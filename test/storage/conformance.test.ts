import assert from "node:assert";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { createMemoryStore } from "../../shared/storage/memory.js";
import { prefixRange, scan } from "../../shared/storage/scan.js";
import { ConflictError, LIMITS, type Operation, type Store } from "../../shared/storage/store.js";
import { pagesOf } from "../support/lists.js";
import { useAzurite } from "../support/use-azurite.js";
import { ALL, azureStore, bytes, insert, inserts, many, newNamespace } from "./helpers.js";
import { sameBytes, SOME_ETAG } from "./helpers.js";
import { seeded } from "../support/seeded.js";

const azurite = useAzurite();

const conflictIndex = (commit: Promise<unknown>) =>
  commit.then(
    () => "committed",
    (error) => (error instanceof ConflictError ? error.index : Promise.reject(error)),
  );

describe.each([
  ["memory", () => createMemoryStore({ now: Date.now, random: seeded(1) })],
  ["Azurite", () => azureStore(azurite.connectionString)],
])("%s", (_, create) => {
  let store: Store;
  beforeEach(() => void (store = create()));

  describe("table", () => {
    const keys = async (range = prefixRange(""), limit = Infinity, partition = "p") =>
      (await scan(store.table, partition, range, limit)).map((row) => row.key);

    test("is empty before the first write", async () => {
      expect(await store.table.get("p", "a")).toBeUndefined();
      expect(await store.table.list("p", ALL)).toEqual({ items: [] });
      expect(await store.table.delete("p", "a", SOME_ETAG)).toBe(false);
      expect(await conflictIndex(store.table.commit("p", [{ type: "delete", key: "a" }]))).toBe(0);
    });

    test("gives the partitions of a range, one after another", async () => {
      expect(await store.table.nextPartition("", "z")).toBeUndefined();
      for (const name of ["1|b", "0|z", "1|a.1", "2|a", "1|a"]) {
        await store.table.commit(name, [insert("x"), insert("y")]);
      }
      const nexts = ["1|", "1|a", "1|a.1", "1|b"].map((name) =>
        store.table.nextPartition(name, "1}"),
      );
      expect(await Promise.all(nexts)).toEqual(["1|a", "1|a.1", "1|b", undefined]);
    });

    // One operation travels as a plain request, and more as a transaction.
    describe.each([
      ["alone", 0],
      ["in a transaction", 2],
    ])("an operation %s", (_, position) => {
      let fillers = 0;
      const commit = async (operation: Operation, partition = "p") => {
        const before = many(position, () => insert(`~filler${fillers++}`));
        return (await store.table.commit(partition, [...before, operation]))[position];
      };

      test("returns fields as they went in", async () => {
        const fields = {
          number: "12",
          big: "9007199254740993",
          date: "2030-01-01T00:00:00.000Z",
          guid: "c9da6455-213d-42c9-9a79-3e9149a57833",
          boolean: "true",
          empty: "",
          text: "é 😀 $& \"'\\ {} \r\n--changeset_\r\nHTTP/1.1 409",
          longest: "x".repeat(LIMITS.fieldBytes / 2),
          none: bytes(0),
          view: bytes(300).subarray(7, 290),
          most: bytes(LIMITS.fieldBytes),
        };
        const etag = await commit(insert("a", fields));
        const rows = await scan(store.table, "p", prefixRange("a"), 5);
        const row = { key: "a", etag, fields };
        // Vitest takes seconds to compare this many bytes.
        assert.deepStrictEqual([await store.table.get("p", "a"), rows], [row, [row]]);
      });

      test.each(["a|b|1", "o'k''", "50%25 +&=", "{a}(b),c", '"q"', "é😀"])(
        "takes the key %s",
        async (key) => {
          const first = await commit(insert(key, { v: "1" }), key);
          const etag = await commit({ type: "update", key, etag: first, fields: { v: "2" } }, key);
          expect(await store.table.get(key, key)).toEqual({ key, etag, fields: { v: "2" } });
          expect(await keys({ from: key, to: `${key} ` }, 5, key)).toEqual([key]);
          await commit({ type: "delete", key }, key);
          expect(await store.table.get(key, key)).toBeUndefined();
        },
      );

      test("inserts a key once", async () => {
        await commit(insert("a", { v: "1" }));
        expect(await conflictIndex(commit(insert("a", { v: "2" })))).toBe(position);
        expect((await store.table.get("p", "a"))?.fields).toEqual({ v: "1" });
      });

      test("merges an update, only into the version that was read", async () => {
        const etag = await commit(insert("a", { kept: "1", changed: bytes(2) }));
        const fields = { changed: "text", added: bytes(1) };
        const next = await commit({ type: "update", key: "a", etag, fields });
        for (const key of ["a", "missing"]) {
          const stale = commit({ type: "update", key, etag, fields: { kept: "2" } });
          expect(await conflictIndex(stale)).toBe(position);
        }
        const merged = { kept: "1", ...fields };
        expect(await store.table.get("p", "a")).toEqual({ key: "a", etag: next, fields: merged });
        expect(await store.table.get("p", "missing")).toBeUndefined();
      });

      test("creates or replaces with an upsert", async () => {
        await commit({ type: "upsert", key: "a", fields: { old: "1" } });
        const etag = await commit({ type: "upsert", key: "a", fields: { fresh: "2" } });
        expect(await store.table.get("p", "a")).toEqual({ key: "a", etag, fields: { fresh: "2" } });
      });

      test("deletes a row once", async () => {
        await commit(insert("a"));
        expect(await commit({ type: "delete", key: "a" })).toBe("");
        expect(await conflictIndex(commit({ type: "delete", key: "a" }))).toBe(position);
      });
    });

    test("a transaction that conflicts changes nothing", async () => {
      const [etag] = await store.table.commit("p", [insert("a"), insert("b"), insert("c")]);
      const before = await scan(store.table, "p", ALL, 10);
      const commit = store.table.commit("p", [
        { type: "update", key: "a", etag, fields: { v: "1" } },
        { type: "delete", key: "b" },
        ...many(20, (index) => insert(`n${index}`)),
        insert("c"),
      ]);
      expect(await conflictIndex(commit)).toBe(22);
      expect(await scan(store.table, "p", ALL, 10)).toEqual(before);
    });

    test("one of many racing writers wins, even on a table that does not exist yet", async () => {
      const race = async (operation: Operation) => {
        const commit = (n) => store.table.commit("p", [operation, insert(operation.type + n)]);
        const outcomes = await Promise.all(many(40, commit).map(conflictIndex));
        return outcomes.filter((outcome) => outcome === "committed").length;
      };
      expect(await race(insert("a"))).toBe(1);
      const { etag } = (await store.table.get("p", "a"))!;
      expect(await race({ type: "update", key: "a", etag, fields: { v: "1" } })).toBe(1);
      expect(await race({ type: "delete", key: "a" })).toBe(1);
      expect(await keys()).toHaveLength(3);
    });

    test("a guarded delete needs the current ETag", async () => {
      const [old] = await store.table.commit("p", [insert("a")]);
      const [etag] = await store.table.commit("p", [{ type: "upsert", key: "a", fields: {} }]);
      expect(await store.table.delete("p", "a", old)).toBe(false);
      expect(await store.table.delete("p", "a", etag)).toBe(true);
      expect(await store.table.delete("p", "a", etag)).toBe(false);
    });

    test("takes a transaction near the size limit", async () => {
      const fields = { v: bytes(30_000) };
      const operations = many(100, (index) => insert(`k${index}`, fields));
      expect(await store.table.commit("p", operations)).toHaveLength(100);
    });

    test("reads a range of one partition in key order, without its end", async () => {
      const all = ["A", "a", "a{", "a|", "a|1", "a|10", "a|2", "a|~~", "a}", "a~", "a~~", "b"];
      await store.table.commit("p", inserts(all.toReversed()));
      await store.table.commit("p2", [insert("a|3")]);
      expect(await keys()).toEqual(all);
      expect(await keys({ from: "a|1", to: "a|2" })).toEqual(["a|1", "a|10"]);
      expect(await keys({ from: "b", to: "a" })).toEqual([]);
      for (const prefix of ["a", "a|", "a|1", "a~", "c"]) {
        const expected = all.filter((key) => key.startsWith(prefix));
        expect(await keys(prefixRange(prefix))).toEqual(expected);
      }
    });

    test("scans past a page, and stops at its limit", async () => {
      const all = many(1100, (index) => `k|${1000 + index}`);
      for (let at = 0; at < all.length; at += 100) {
        await store.table.commit("p", inserts(all.slice(at, at + 100)));
      }
      for (const limit of [0, 1, 1000, 1050, Infinity]) {
        expect(await keys(prefixRange("k|"), limit)).toEqual(all.slice(0, limit));
      }
    });

    test("a cursor outlives the rows around it", async () => {
      const all = [..."abcdefg"];
      await store.table.commit("p", inserts(all));
      const seen = [];
      await pagesOf(async (cursor) => {
        const page = await store.table.list("p", { ...ALL, limit: 2, cursor });
        expect(page.items.length).toBeLessThanOrEqual(2);
        for (const { key, etag } of page.items) {
          seen.push(key);
          await store.table.delete("p", key, etag);
        }
        return page;
      });
      expect(seen).toEqual(all);
    });
  });

  describe("blobs", () => {
    test("are missing before the first write", async () => {
      expect(await store.blobs.get("a")).toBeUndefined();
      expect((await store.blobs.list("")).items).toEqual([]);
      await store.blobs.delete("a");
    });

    test.each([0, 1, 2 ** 19, 2 ** 19 + 1, 2 ** 25])("keep %i bytes", async (size) => {
      const content = bytes(size + 3).subarray(3);
      await store.blobs.put("q/a b|c%", content);
      expect(sameBytes(await store.blobs.get("q/a b|c%"), content)).toBe(true);
    });

    test("are replaced and deleted", async () => {
      await store.blobs.put("a", bytes(5));
      await store.blobs.put("a", bytes(2));
      expect(await store.blobs.get("a")).toStrictEqual(bytes(2));
      await store.blobs.delete("a");
      await store.blobs.delete("a");
      expect(await store.blobs.get("a")).toBeUndefined();
    });

    test("are listed by prefix, in order, with their times", async () => {
      const start = Date.now();
      for (const name of ["a/2", "b/1", "a/1", "a"]) await store.blobs.put(name, bytes(1));
      const pages = await pagesOf((cursor) => store.blobs.list("a/", cursor));
      const found = pages.flatMap(({ items }) => items);
      expect(found.map(({ name }) => name)).toEqual(["a/1", "a/2"]);
      expect(found[0].writtenAt).toBeGreaterThan(start - 1000);
      expect(found[0].writtenAt).toBeLessThanOrEqual(Date.now());
    });
  });

  describe.concurrent("queue", () => {
    const newQueue = () => store.queue(`${newNamespace()}-q`);
    const PATIENCE = { timeout: 60_000, interval: 100 };

    test("is empty before the first send", async () => {
      const queue = newQueue();
      expect(await queue.receive(32, 30)).toEqual([]);
      const id = "c9da6455-213d-42c9-9a79-3e9149a57833";
      await queue.delete({ id, receipt: "AAAA", text: "", insertedAt: 0, dequeueCount: 1 });
    });

    test.each([
      ["markup", `<a b="c">&amp;'</a> é😀`],
      ["a number", "007"],
      ["spaces", "  a\t b "],
      ["the most text", "x".repeat(LIMITS.messageBytes)],
    ])("delivers %s as it was sent", async (_, text) => {
      const queue = newQueue();
      const start = Date.now();
      await queue.send(text);
      const [message] = await queue.receive(32, 600);
      expect(message).toMatchObject({ text, dequeueCount: 1 });
      expect(message.insertedAt).toBeGreaterThan(start - 1000);
      expect(message.insertedAt).toBeLessThanOrEqual(Date.now());
    });

    test("counts its messages, hidden ones included", async () => {
      const queue = newQueue();
      expect(await queue.count()).toBe(0);
      await Promise.all([queue.send("a"), queue.send("b"), queue.send("later", 600)]);
      await queue.receive(1, 600);
      expect(await queue.count()).toBe(3);
    });

    test("hands each message to one receiver", async () => {
      const queue = newQueue();
      await Promise.all([..."abcde"].map((text) => queue.send(text)));
      const batches = await Promise.all([1, 2, 3, 4].map(() => queue.receive(2, 600)));
      expect(batches.map((batch) => batch.length).sort()).toEqual([0, 1, 2, 2]);
      const texts = batches.flat().map(({ text }) => text);
      expect(texts.sort()).toEqual([..."abcde"]);
    });

    test("holds a delayed message back, for up to seven days", async () => {
      const queue = newQueue();
      const start = Date.now();
      await queue.send("later", LIMITS.messageDelaySeconds);
      await queue.send("soon", 1);
      const receive = () => queue.receive(32, 600).then((batch) => batch.length > 0 && batch);
      expect(await vi.waitUntil(receive, PATIENCE)).toMatchObject([{ text: "soon" }]);
      expect(Date.now() - start).toBeGreaterThanOrEqual(1000);
    });

    test("redelivers until the latest receipt deletes the message", async () => {
      const queue = newQueue();
      const next = () => vi.waitUntil(async () => (await queue.receive(1, 1))[0], PATIENCE);
      await queue.send("a");
      const first = await next();
      await next();
      await queue.delete(first);
      const third = await next();
      expect(third).toMatchObject({ id: first.id, dequeueCount: 3 });
      await queue.delete(third);
      await queue.delete(third);
      // Had it stayed, it would show again before a message delayed for longer.
      await queue.send("marker", 2);
      expect((await next()).text).toBe("marker");
    });
  });
});
