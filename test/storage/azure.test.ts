import { createRequire } from "node:module";
import { inspect } from "node:util";
import { TableClient } from "@azure/data-tables";
import { createAzureSdkInstrumentation } from "@azure/opentelemetry-instrumentation-azure-sdk";
import * as blobSdk from "@azure/storage-blob";
import { QueueClient } from "@azure/storage-queue";
import { trace } from "@opentelemetry/api";
import * as otel from "@opentelemetry/sdk-trace-node";
import { test as base, describe, expect, onTestFinished, vi } from "vitest";
import { readError, readTransaction } from "../../shared/storage/azure/table-wire.js";
import { scan } from "../../shared/storage/scan.js";
import { StorageError, UnclearConflictError } from "../../shared/storage/store.js";
import { startFaultProxy } from "../support/fault-proxy.js";
import { useAzurite } from "../support/use-azurite.js";
import { ALL, azureStore, bytes, expectRoundTrip, holdDeadlines, insert } from "./helpers.js";
import { many, newNamespace, sameBytes, TIMED_OUT } from "./helpers.js";

const azurite = useAzurite();

/** Each test has a proxy and a namespace, which is also its queue's name. `store` has been used. */
const test = base.extend({
  /* eslint-disable no-empty-pattern -- Vitest reads what a fixture needs from this pattern */
  namespace: ({}, use) => use(newNamespace()),
  proxy: ({}, use) => startFaultProxy(azurite).then((own) => use(own).finally(own.stop)),
  async store({ proxy, namespace }, use) {
    const store = azureStore(proxy.connectionString, { namespace });
    await store.table.commit("p", [insert("a", { v: "row" }), insert("b")]);
    await store.blobs.put("blob", bytes(3));
    proxy.resetCounts();
    await use(store);
  },
  table: ({ store }, use) => use(store.table),
  blobs: ({ store }, use) => use(store.blobs),
  queue: ({ store, namespace }, use) => use(store.queue(namespace)),
  /** Makes a call whose first two requests meet a fault. */
  twice: ({ proxy }, use) =>
    use((fault, call) => {
      let left = 2;
      proxy.rule = () => (left-- > 0 ? fault : "pass");
      return call();
    }),
});

const failure = (call) => call.then(expect.unreachable, (error) => error);
const failures = (calls) => Promise.all(calls.map(failure));
const PAIR = [insert("x"), insert("y")];

const everyService = ({ table, blobs, queue }) => [
  table.get("p", "a"),
  table.commit("p", PAIR),
  blobs.put("x", bytes(1)),
  blobs.get("blob"),
  queue("every-service").send("x"),
];

test("the first write creates what is missing, later ones cost one request, and all are reported", async ({
  proxy,
}) => {
  const [seen, reported] = [[], []];
  const onRequest = (service, operation) => reported.push(`${service} ${operation}`);
  const store = azureStore(proxy.connectionString, { onRequest });
  proxy.rule = ({ service, operation }) => (seen.push(`${service} ${operation}`), "pass");
  await store.table.get("p", "a");
  await store.queue("first").receive(1, 1);
  await expectRoundTrip(store, "first");
  await store.table.commit("p", [insert("c")]);
  await store.blobs.put("c", bytes(1));
  await store.queue("first").send("c");
  expect(proxy.counts).toEqual({
    table: { get: 2, create: 1, transaction: 2, list: 1, insert: 1 },
    blob: { create: 1, put: 3, get: 1 },
    queue: { receive: 2, create: 1, send: 3 },
  });
  expect(reported).toEqual(seen);
});

test("each request has a client request id, and a span in its caller's trace", async ({
  proxy,
  store,
  queue,
}) => {
  await queue.send("first");
  const exporter = new otel.InMemorySpanExporter();
  const spanProcessors = [new otel.SimpleSpanProcessor(exporter)];
  new otel.NodeTracerProvider({ spanProcessors }).register();
  const instrumentation = createAzureSdkInstrumentation();
  // The instrumentation takes hold when this is required.
  createRequire(import.meta.url)("@azure/core-tracing");
  onTestFinished(() => (instrumentation.disable(), trace.disable()));
  const [sent, traces] = [[], []];
  proxy.rule = ({ headers }) => (sent.push(headers["x-ms-client-request-id"]), "pass");
  const traceOf = (span) => span.spanContext().traceId;
  const traced = (call) =>
    trace
      .getTracer("test")
      .startActiveSpan("caller", (span) => traces.push(traceOf(span)) && call());
  await Promise.all([
    traced(() => queue.send("x")),
    traced(() => store.blobs.put("x", bytes(1))),
    ...many(32, () => traced(() => store.table.get("p", "a"))),
    // This one has to wait for a socket.
    traced(() => store.table.commit("p", PAIR)),
  ]);
  const spans = exporter.getFinishedSpans().filter(({ attributes }) => attributes.requestId);
  expect(spans.map(traceOf).sort()).toEqual(traces.sort());
  expect(spans.map(({ attributes }) => attributes.requestId).sort()).toEqual(sent.sort());
});

test("a table at localhost, which the SDK takes for Cosmos DB, merges an update", async () => {
  const { table } = azureStore(azurite.connectionString.replaceAll("127.0.0.1", "localhost"));
  const [etag] = await table.commit("p", [insert("a", { kept: "1" })]);
  await table.commit("p", [{ type: "update", key: "a", etag, fields: { added: "2" } }]);
  expect((await table.get("p", "a"))?.fields).toEqual({ kept: "1", added: "2" });
});

test("writes that find the table missing together create it once", async ({ proxy }) => {
  const { table } = azureStore(proxy.connectionString);
  await Promise.all([..."abcdefgh"].map((key) => table.commit("p", [insert(key)])));
  expect(proxy.counts.table.create).toBe(1);
});

test("a deleted queue comes back, and its messages never expire", async ({ queue, namespace }) => {
  const sdk = new QueueClient(azurite.connectionString, namespace);
  await queue.send("a");
  await sdk.delete();
  await queue.send("b");
  const [message] = (await sdk.peekMessages()).peekedMessageItems;
  expect(message.expiresOn.getUTCFullYear()).toBe(9999);
});

test("many parallel reads share a few connections", async ({ table }) => {
  const sockets = () =>
    process.getActiveResourcesInfo().filter((n) => n === "TCPSocketWrap").length;
  const before = sockets();
  const read = async () => [(await table.get("p", "a")).fields.v, sockets() - before];
  const results = await Promise.all(many(150, read));
  // Each has three ends in this process: the store's, and the proxy's two.
  expect(results.filter(([value, open]) => value !== "row" || open > 3 * 32)).toEqual([]);
});

test("a named connection reaches its own account", async ({ proxy }) => {
  const { queue } = azureStore("", { settings: { Orders: proxy.connectionString } });
  await queue("elsewhere", "Orders").send("a");
  expect(proxy.counts.queue.create).toBe(1);
  await expect(queue("elsewhere").send("a")).rejects.toThrow(/AzureWebJobsStorage is missing/);
});

test("the environment's proxy carries all but loopback", async ({ proxy, namespace, queue }) => {
  await queue.send("a");
  proxy.resetCounts();
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("NO_PROXY", "").stubEnv("no_proxy", "");
  // This is loopback in a form that the store does not know, at a port where nothing listens.
  const elsewhere = azurite.connectionString.replace(/127\.0\.0\.1:\d+/g, "[::ffff:7f00:1]:1");
  proxy.rule = (request) => {
    request.url = request.url.replace("http://[::ffff:7f00:1]:1", "");
    request.headers.host = "127.0.0.1";
    return "pass";
  };
  const through = (service: string) => {
    vi.stubEnv("HTTPS_PROXY", proxy.connectionString.match(`${service}Endpoint=(.+?:\\d+)`)[1]);
    return azureStore(elsewhere, { namespace });
  };
  expect((await through("Table").table.get("p", "a"))?.fields.v).toBe("row");
  await through("Queue").queue(namespace).send("a");
  await expectRoundTrip(azureStore(azurite.connectionString));
  expect(proxy.counts).toEqual({ table: { get: 1 }, queue: { send: 1 }, blob: {} });
});

test("table requests are those that the SDK's own methods send", async ({
  proxy,
  table,
  namespace,
}) => {
  const options = { allowInsecureConnection: true };
  const sdk = TableClient.fromConnectionString(proxy.connectionString, `${namespace}jobs`, options);
  const { etag } = await table.get("p", "a");
  // With one time for all, the signatures must be equal too.
  vi.setSystemTime(Date.now());
  onTestFinished(() => void vi.useRealTimers());

  /** The last request of a call, without the parts that differ each time. */
  async function sentBy(call, code = "Recorded") {
    let shape = "";
    proxy.rule = ({ operation, method, url, headers, body }) => {
      shape = JSON.stringify([method, url, Object.entries(headers).sort(), body.toString()]);
      return { status: 400, code: operation === "create" ? "Recorded" : code };
    };
    expect((await failure(call)).message).toContain("Recorded");
    return shape.replace(/[0-9a-f-]{36}/g, "uuid").replace("Keep-Alive", "keep-alive");
  }
  const same = async (ours, theirs, code?) =>
    expect(await sentBy(ours, code)).toBe(await sentBy(theirs()));

  const [p, key] = ["p|'", "k| %'"];
  const fields = { text: 'é"', data: bytes(5) };
  const entity = (rowKey = key) => ({ partitionKey: p, rowKey, ...fields });
  const commit = (...operations) => table.commit(p, operations);
  const update = { type: "update", key, fields, etag };
  const upsert = { type: "upsert", key: "d", fields };
  await same(table.get(p, key), () => sdk.getEntity(p, key));
  await same(commit(insert(key, fields)), () => sdk.createEntity(entity()));
  await same(commit(update), () => sdk.updateEntity(entity(), "Merge", { etag }));
  await same(commit({ ...upsert, key }), () => sdk.upsertEntity(entity(), "Replace"));
  await same(table.delete(p, key, etag), () => sdk.deleteEntity(p, key, { etag }));
  await same(commit(update), () => sdk.createTable(), "TableNotFound");
  await same(commit(insert("a", fields), update, { type: "delete", key: "c" }, upsert), () =>
    sdk.submitTransaction([
      ["create", entity("a")],
      ["update", entity(), "Merge", { etag }],
      ["delete", entity("c")],
      ["upsert", entity("d"), "Replace"],
    ]),
  );
  const range = { from: "a", to: "b", limit: 5, cursor: "NextPartitionKey=1!x&NextRowKey=1!y" };
  const queryOptions = { filter: "PartitionKey eq 'p|''' and RowKey ge 'a' and RowKey lt 'b'" };
  const continuationToken = btoa('{"nextPartitionKey":"1!x","nextRowKey":"1!y"}');
  const pages = sdk.listEntities({ queryOptions }).byPage({ maxPageSize: 5, continuationToken });
  await same(table.list(p, range), () => pages.next());
});

test("a transaction's reply counts only when every operation is answered", () => {
  const reply = "--c\r\n\r\nHTTP/1.1 204 No Content\r\nETag: e\r\n\r\n";
  expect(readTransaction(reply + reply, PAIR)).toEqual(["e", "e"]);
  expect(() => readTransaction(reply, PAIR)).toThrow();
  const xml = "<m:error><m:code>AuthenticationFailed</m:code></m:error>";
  expect(readError(403, xml).code).toBe("AuthenticationFailed");
});

test("a shared access signature reaches all services, and stays out of errors", async ({
  proxy,
}) => {
  const { credential } = blobSdk.BlobServiceClient.fromConnectionString(proxy.connectionString);
  const permissions = blobSdk.AccountSASPermissions.parse("rwdlacup");
  const expiresOn = new Date(Date.now() + 3_600_000);
  const values = { services: "bqt", resourceTypes: "sco", permissions, expiresOn };
  const sas = blobSdk.generateAccountSASQueryParameters(values, credential);
  const endpoints = proxy.connectionString.match(/\w+Endpoint=[^;]+/g).join(";");
  const store = azureStore(`${endpoints};SharedAccessSignature=${sas}`);
  await expectRoundTrip(store);
  for (const fault of [{ status: 403, code: "AuthenticationFailed" }, "refuse"]) {
    proxy.rule = () => fault;
    for (const error of await failures(everyService(store))) {
      expect(error.message).toMatch(/signature has not expired|ECONNRESET/);
      const shown = inspect(error, { depth: 9, showHidden: true });
      for (const secret of ["sig=", sas.signature]) expect(shown).not.toContain(secret);
    }
  }
});

test("a slow page is waited for while its service is up, unless it is urgent", async ({
  proxy,
  store,
}) => {
  const { table, blobs } = store;
  const advance = holdDeadlines();
  let release, arrived;
  const held = new Promise((resolve) => (release = resolve));
  proxy.rule = ({ operation }) => (arrived?.(), operation === "list" ? held : "pass");
  const arrival = (n) => new Promise((done) => (arrived = () => proxy.total() === n && done(n)));
  const pages = [scan(table, "p", ALL, 5), table.nextPartition("", "z"), blobs.list("")];
  const urgent = failure(scan(table, "p", { ...ALL, urgent: true }, 1));
  await arrival(4);
  advance(2000);
  await arrival(6);
  expect(proxy.counts).toMatchObject({ table: { get: 1 }, blob: { get: 1 } });
  for (let seconds = 2; seconds < 30; seconds += 2) {
    await Promise.all([table.get("p", "a"), blobs.get("blob")]);
    advance(2000);
  }
  release("pass");
  expect(await Promise.all(pages)).toMatchObject([{ length: 2 }, "p", { items: { length: 1 } }]);
  expect((await urgent).message).toMatch(/no progress for 6 s/);
});

describe.concurrent("faults", () => {
  test("a blob that takes longer than the deadline crosses a slow link", async ({
    proxy,
    blobs,
  }) => {
    const content = bytes(4_500_000);
    await blobs.put("down", content);
    proxy.rule = () => ({ bytesPerSecond: 1_000_000 });
    const [down] = await Promise.all([blobs.get("down"), blobs.put("up", content)]);
    proxy.rule = () => "pass";
    expect([down, await blobs.get("up")].every((got) => sameBytes(got, content))).toBe(true);
  });

  test.for([
    ["503", /answered 503 \(ServerBusy\)/],
    [TIMED_OUT, /answered 500 \(OperationTimedOut\)/],
    ["refuse", /ECONNRESET/],
    ["hang", /no progress for 4 s/],
  ])("a lasting %j fails calls by name, until it ends", async ([fault, text], { proxy, store }) => {
    proxy.rule = () => fault;
    for (const error of await failures(everyService(store))) {
      expect(error).toBeInstanceOf(StorageError);
      expect(error.message).toMatch(text);
    }
    proxy.rule = () => "pass";
    await Promise.all(everyService(store));
  });

  test("a reply that stops halfway meets the deadline", async ({ proxy, table, blobs }) => {
    proxy.rule = () => "stall";
    for (const error of await failures([blobs.get("blob"), table.get("p", "a")]))
      expect(error.message).toMatch(/no progress/);
  });

  test.for(["503", TIMED_OUT, "refuse", "drop", "truncate"])(
    "reads and sends outlast a passing %j",
    async (fault, { table, blobs, queue, twice }) => {
      const content = bytes(100_000);
      await twice(fault, () => blobs.put("x", content));
      expect(sameBytes(await twice(fault, () => blobs.get("x")), content)).toBe(true);
      expect((await twice(fault, () => blobs.list("x"))).items).toHaveLength(1);
      await twice(fault, () => blobs.delete("x"));
      expect((await twice(fault, () => table.get("p", "a"))).fields).toEqual({ v: "row" });
      expect((await twice(fault, () => table.list("p", ALL))).items).toHaveLength(2);
      await queue.send("later", 600);
      await twice(fault, () => queue.send("again"));
      expect((await queue.receive(1, 30))[0].text).toBe("again");
    },
  );

  test.for(["503", TIMED_OUT, { status: 429, code: "TooManyRequests" }])(
    "writes that are throttled with %j are repeated, and applied once",
    async (fault, { proxy, table, queue, twice }) => {
      const [etag] = await twice(fault, () => table.commit("p", [insert("z")]));
      await twice(fault, () => table.commit("p", PAIR));
      expect(await twice(fault, () => table.delete("p", "z", etag))).toBe(true);
      expect(await twice(fault, () => queue.receive(1, 30))).toEqual([]);
      expect(proxy.counts.table).toEqual({ insert: 3, transaction: 3, delete: 3 });
    },
  );

  const WRITES = {
    insert: (table) => table.commit("p", [insert("x")]),
    transaction: (table) => table.commit("p", PAIR),
    update: (table, etag) => table.commit("p", [{ type: "update", key: "a", etag, fields: {} }]),
    delete: (table) => table.commit("p", [{ type: "delete", key: "a" }]),
    guardedDelete: (table, etag) => table.delete("p", "a", etag),
  };

  test.for([
    [{ status: 503, code: "ServiceUnavailable" }, "insert", 2],
    [{ status: 409, code: "TableBeingDeleted" }, "insert", 2],
    [{ status: 500, code: "InternalError" }, "transaction", 2],
    ["refuse", "transaction", 2],
    ["drop", "insert", 3],
    ["drop", "transaction", 4],
    ["truncate", "transaction", 4],
    ["drop", "guardedDelete", 1],
  ])(
    "%j fails one %s, with no repeat or conflict",
    async ([fault, kind, rows], { proxy, table }) => {
      const { etag } = await table.get("p", "a");
      proxy.rule = ({ method }) => (method === "GET" ? "pass" : fault);
      expect(await failure(WRITES[kind](table, etag))).toBeInstanceOf(StorageError);
      expect(proxy.total() - proxy.counts.table.get).toBe(1);
      expect((await table.list("p", ALL)).items).toHaveLength(rows);
    },
  );

  test.for(Object.entries(WRITES))(
    "a write that times out and yet lands is unclear: %s",
    async ([, write], { proxy, table, namespace }) => {
      const direct = azureStore(azurite.connectionString, { namespace }).table;
      const { etag } = await direct.get("p", "a");
      proxy.rule = () => (proxy.total() > 1 ? "pass" : write(direct, etag).then(() => TIMED_OUT));
      expect(await failure(write(table, etag))).toBeInstanceOf(UnclearConflictError);
    },
  );

  test("a large blob is whole though each kind of reply is lost once", async ({ proxy, blobs }) => {
    proxy.rule = ({ operation }) => (proxy.counts.blob[operation] === 1 ? "drop" : "pass");
    const content = bytes(1_500_000);
    await blobs.put("x", content);
    expect(sameBytes(await blobs.get("x"), content)).toBe(true);
  });
});
