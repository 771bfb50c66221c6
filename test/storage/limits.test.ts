import { describe, expect, test } from "vitest";
import { createAzureStore } from "../../shared/storage/azure/index.js";
import { transactionRequest, writeRequest } from "../../shared/storage/azure/table-wire.js";
import { wireBytes } from "../../shared/storage/limits.js";
import { createMemoryStore } from "../../shared/storage/memory.js";
import { type Fields, LIMITS, type Operation, type Store } from "../../shared/storage/store.js";
import { ALL, insert, many, SOME_ETAG } from "./helpers.js";

const memory = () => createMemoryStore({ now: () => 0 });
/** With no connection, a call that got past the checks would fail with another message. */
const azure = () => createAzureStore({ namespace: "limits", settings: {} });

const fields = (count: number, size: number, prefix = "f"): Fields =>
  Object.fromEntries(many(count, (index) => [prefix + index, new Uint8Array(size)]));
const commit =
  (...operations: Operation[]) =>
  (store: Store) =>
    store.table.commit("p", operations);
const row = (values: Fields) => commit(insert("k", values));
const rows = (count: number, size: number) =>
  commit(...many(count, (index) => insert(`k${index}`, fields(1, size))));
const send = (text: string, delay?: number) => (store: Store) =>
  store.queue("abc").send(text, delay);
const update = (etag: string) => commit({ type: "update", key: "k", fields: {}, etag });

type Call = (store: Store) => Promise<unknown>;

const BREACHES: [string, Call, RegExp][] = [
  ["a row over 1 MiB", row(fields(16, LIMITS.fieldBytes)), /A row has \d+ bytes/],
  ["253 fields", row(fields(253, 0)), /253 fields/],
  ["a field of too many bytes", row(fields(1, LIMITS.fieldBytes + 1)), /f0 has 65537 bytes/],
  ["a field of too much text", row({ f: "x".repeat(32_769) }), /f has 65538 bytes/],
  ["U+2028 in a string", row({ f: "\u2028" }), /use bytes/],
  ["a lone surrogate in a string", row({ f: "\ud800" }), /use bytes/],
  ...["a-b", "1a", "", "etag", "RowKey", "timestamp", "x".repeat(256)].map(
    (name): [string, Call, RegExp] => [
      `the field name "${name.slice(0, 9)}"`,
      row({ [name]: "" }),
      /name of a field/,
    ],
  ),
  ...[..."/\\#?\t\u007f\u2028"].map((character): [string, Call, RegExp] => [
    `${encodeURIComponent(character)} in a key`,
    commit(insert(`a${character}`)),
    /The key/,
  ]),
  ["a long key", commit(insert("k".repeat(513))), /513 characters/],
  ["a bad partition", (store) => store.table.get("a/b", "k"), /The key/],
  ["no operations", commit(), /from 1 to 100/],
  ["101 operations", rows(101, 0), /from 1 to 100/],
  ["a transaction that passes 4 MiB only as base64", rows(100, 32_000), /A transaction has/],
  ["a row twice", commit(insert("k"), { type: "delete", key: "k" }), /twice/],
  ["an update with no ETag", update(""), /ETag/],
  ["an update with any ETag", update("*"), /ETag/],
  ["an ETag of two lines", update("a\r\nb"), /ETag/],
  ["a delete with no ETag", (store) => store.table.delete("p", "k", ""), /ETag/],
  ["a page of no rows", (store) => store.table.list("p", { ...ALL, limit: 0 }), /limit/],
  ["a page of 1,001 rows", (store) => store.table.list("p", { ...ALL, limit: 1001 }), /limit/],
  ["a nameless blob", (store) => store.blobs.get(""), /blob name/],
  ["a message over 64 KiB of UTF-8", send("é".repeat(32_769)), /65538 bytes/],
  ["NUL in a message", send("\0"), /XML/],
  ["U+FFFF in a message", send("\uffff"), /XML/],
  ["a delay over seven days", send("a", LIMITS.messageDelaySeconds + 1), /delay/],
  ["a fractional delay", send("a", 0.5), /delay/],
  ["a negative delay", send("a", -1), /delay/],
  ["33 messages at once", (store) => store.queue("abc").receive(33, 1), /from 1 to 32/],
  ["receiving without hiding", (store) => store.queue("abc").receive(1, 0), /hide/],
];

describe.each([
  ["the memory store", memory],
  ["the Azure store", azure],
])("%s refuses", (_, create) => {
  test.each(BREACHES)("%s", async (_, call, message) => {
    await expect(call(create())).rejects.toMatchObject({
      name: "Error",
      message: expect.stringMatching(message),
    });
  });

  test.each(["ab", "Abc", "a--b", "-ab", "ab-", "a_b", "a".repeat(64)])("the queue %s", (name) => {
    expect(() => create().queue(name)).toThrow(/cannot name a Storage queue/);
  });
});

test.each<[string, Call]>([
  ["a row just under 1 MiB", row(fields(16, 65_500))],
  ["252 fields", row(fields(252, 0))],
  ["a key of 512 characters", commit(insert("k".repeat(512)))],
  ["a transaction just under 4 MiB", rows(100, 31_000)],
])("the memory store takes %s", async (_, call) => {
  await expect(call(memory())).resolves.toBeDefined();
});

test("the memory store refuses a merge that outgrows the row, and changes nothing", async () => {
  const { table } = memory();
  const [etag] = await table.commit("p", [insert("k", fields(10, LIMITS.fieldBytes))]);
  const more = fields(10, LIMITS.fieldBytes, "g");
  await expect(
    table.commit("p", [insert("a"), { type: "update", key: "k", etag, fields: more }]),
  ).rejects.toThrow(/A row has/);
  expect(table.rows("p")).toMatchObject([{ key: "k", etag }]);
});

test("the Azure store refuses a message whose line breaks the SDK would drop", async () => {
  await expect(send("a\nb")(azure())).rejects.toThrow(/line breaks/);
});

test.each(["k", '"'.repeat(512), "€".repeat(512)])(
  "a transaction's size is never underestimated (%#)",
  (key) => {
    const values = { ...fields(50, 400), text: 'é"\n'.repeat(500) };
    const url = `https://${"a".repeat(24)}.table.core.usgovcloudapi.net`;
    const operations: Operation[] = [
      insert(key, values),
      { type: "update", key, etag: SOME_ETAG, fields: values },
      { type: "delete", key },
    ];
    for (const operation of operations) {
      const write = writeRequest(`${"n".repeat(15)}jobs`, key, operation);
      const { body = "" } = transactionRequest(url, Array(10).fill(write));
      expect(10 * wireBytes(key, operation)).toBeGreaterThanOrEqual(Buffer.byteLength(body));
    }
  },
);
