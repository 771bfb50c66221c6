import { createRequire } from "node:module";
import { inspect } from "node:util";
import { TableClient } from "@azure/data-tables";
import { createAzureSdkInstrumentation } from "@azure/opentelemetry-instrumentation-azure-sdk";
import * as blobSdk from "@azure/storage-blob";
import { QueueServiceClient } from "@azure/storage-queue";
import { trace } from "@opentelemetry/api";
import * as otel from "@opentelemetry/sdk-trace-node";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { readError, readTransaction } from "../../shared/storage/azure/table-wire.js";
import { scan } from "../../shared/storage/scan.js";
import { StorageError, UnclearConflictError } from "../../shared/storage/store.js";
import { type Fault, type Rule, startFaultProxy } from "../support/fault-proxy.js";
import { useAzurite } from "../support/use-azurite.js";
import { ALL, azureStore, bytes, holdDeadlines, insert, many, newNamespace } from "./helpers.js";
import { ROUND_TRIP, roundTrip, sameBytes, TIMED_OUT } from "./helpers.js";

const azurite = useAzurite();

/** A store behind a proxy of its own. Its table, container and queue exist unless `fresh`. */
async function setUp({ fresh = false, onTestFinished: finished = onTestFinished } = {}) {
  const proxy = await startFaultProxy(azurite);
  finished(() => proxy.stop());
  const namespace = newNamespace();
  const reported: string[] = [];
  const store = azureStore(proxy.connectionString, {
    namespace,
    onRequest: (service, operation) => reported.push(`${service} ${operation}`),
  });
  const queueName = `${namespace}-q`;
  if (!fresh) await roundTrip(store, queueName);
  proxy.resetCounts();
  return { proxy, store, namespace, queueName, reported };
}

/** Applies each fault to one request, and then passes. */
const inTurn =
  (...faults: Fault[]): Rule =>
  () =>
    faults.shift() ?? "pass";
const failure = (call: Promise<unknown>) =>
  call.then(
    () => "succeeded",
    (error) => error,
  );

const everyService = (store, queueName: string) => [
  store.table.get("p", "a"),
  store.table.commit("p", [insert("x"), insert("y")]),
  store.blobs.put("x", bytes(1)),
  store.blobs.get("blob"),
  store.queue(queueName).send("x"),
];

/** A request without the parts that differ each time. */
function shapeOf({ method, url, headers, body }) {
  const shape = JSON.stringify([method, url, Object.entries(headers).sort(), body.toString()]);
  return shape.replace(/[0-9a-f-]{36}/g, "uuid").replace("Keep-Alive", "keep-alive");
}

describe("requests", () => {
  test("the first write creates what is missing, later ones cost one request, and all are reported", async () => {
    const { proxy, store, queueName, reported } = await setUp({ fresh: true });
    const seen: string[] = [];
    proxy.rule = ({ service, operation }) => (seen.push(`${service} ${operation}`), "pass");
    await store.table.get("p", "a");
    await store.queue(queueName).receive(1, 1);
    expect(await roundTrip(store, queueName)).toEqual(ROUND_TRIP);
    await store.table.commit("p", [insert("c")]);
    await store.blobs.put("c", bytes(1));
    await store.queue(queueName).send("c");
    expect(proxy.counts).toEqual({
      table: { get: 2, create: 1, transaction: 2, list: 1, insert: 1 },
      blob: { create: 1, put: 3, get: 1 },
      queue: { receive: 2, create: 1, send: 3 },
    });
    expect(reported).toEqual(seen);
  });

  test("each has a client request id, and a span in its caller's trace", async () => {
    const { proxy, store, queueName } = await setUp();
    const exporter = new otel.InMemorySpanExporter();
    const spanProcessors = [new otel.SimpleSpanProcessor(exporter)];
    new otel.NodeTracerProvider({ spanProcessors }).register();
    const instrumentation = createAzureSdkInstrumentation();
    // The instrumentation takes hold when this is required.
    createRequire(import.meta.url)("@azure/core-tracing");
    onTestFinished(() => (instrumentation.disable(), trace.disable()));
    const seen: string[] = [];
    proxy.rule = ({ service, headers }) => {
      seen.push(`${service} ${headers["x-ms-client-request-id"]}`);
      return "pass";
    };
    const callers = new Map();
    const traced = (service: string, call) =>
      trace.getTracer("test").startActiveSpan(service, (span) => {
        callers.set(span.spanContext().traceId, service);
        return call();
      });
    // The last two wait for a socket.
    await Promise.all([
      ...many(32, () => traced("table", () => store.table.get("p", "a"))),
      traced("queue", () => store.queue(queueName).send("x")),
      traced("blob", () => store.blobs.put("x", bytes(1))),
      traced("table", () => store.table.commit("p", [insert("x"), insert("y")])),
      traced("table", () => store.table.list("p", ALL)),
    ]);
    const spans = exporter.getFinishedSpans().filter(({ attributes }) => attributes.requestId);
    const traceIds = spans.map((span) => span.spanContext().traceId);
    expect(traceIds.toSorted()).toEqual([...callers.keys()].sort());
    const ids = spans.map(
      (span, at) => `${callers.get(traceIds[at])} ${span.attributes.requestId}`,
    );
    expect(seen.sort()).toEqual(ids.sort());
  });

  test("a table at localhost, which the SDK takes for Cosmos DB, merges an update", async () => {
    const { table } = azureStore(azurite.connectionString.replaceAll("127.0.0.1", "localhost"));
    const [etag] = await table.commit("p", [insert("a", { kept: "1" })]);
    await table.commit("p", [{ type: "update", key: "a", etag, fields: { added: "2" } }]);
    expect((await table.get("p", "a"))?.fields).toEqual({ kept: "1", added: "2" });
  });

  test("writes that find the table missing together create it once", async () => {
    const { proxy, store } = await setUp({ fresh: true });
    await Promise.all([..."abcdefgh"].map((key) => store.table.commit("p", [insert(key)])));
    expect(proxy.counts.table.create).toBe(1);
  });

  test("a queue that someone deletes comes back, and its messages never expire", async () => {
    const { store, queueName } = await setUp();
    const queue = QueueServiceClient.fromConnectionString(azurite.connectionString).getQueueClient(
      queueName,
    );
    await queue.delete();
    await store.queue(queueName).send("a");
    const [message] = (await queue.peekMessages()).peekedMessageItems;
    expect(message.expiresOn.getUTCFullYear()).toBe(9999);
  });

  test("200 parallel reads share a few connections", async () => {
    const { store } = await setUp();
    const sockets = () =>
      process.getActiveResourcesInfo().filter((name) => name === "TCPSocketWrap").length;
    const before = sockets();
    let most = 0;
    const rows = await Promise.all(
      many(200, () => store.table.get("p", "a").finally(() => (most = Math.max(most, sockets())))),
    );
    expect(rows.filter((row) => row?.fields.v === "row")).toHaveLength(200);
    // Each has three ends in this process: the store's, and the proxy's two.
    expect(most - before).toBeLessThanOrEqual(3 * 32);
  });

  test("a named connection reaches its own account", async () => {
    const { proxy } = await setUp({ fresh: true });
    const store = azureStore("", { settings: { Orders: proxy.connectionString } });
    await store.queue("elsewhere", "Orders").send("a");
    expect(proxy.counts.queue.create).toBe(1);
    await expect(store.queue("elsewhere").send("a")).rejects.toThrow(
      /AzureWebJobsStorage is missing/,
    );
  });

  test("loopback is reached directly, whatever proxy the environment names", async () => {
    const { proxy, queueName } = await setUp({ fresh: true });
    proxy.rule = () => "refuse";
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv("HTTPS_PROXY", /TableEndpoint=(http:\/\/[^/]+)/.exec(proxy.connectionString)![1]);
    vi.stubEnv("NO_PROXY", "");
    vi.stubEnv("no_proxy", "");
    expect(await roundTrip(azureStore(azurite.connectionString), queueName)).toEqual(ROUND_TRIP);
  });

  test("another address is reached through the proxy that the environment names", async () => {
    const { proxy, namespace, queueName } = await setUp();
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv("NO_PROXY", "");
    vi.stubEnv("no_proxy", "");
    // This is loopback in a form that the store does not know, at a port where nothing listens.
    const elsewhere = azurite.connectionString.replace(/127\.0\.0\.1:\d+/g, "[::ffff:7f00:1]:1");
    proxy.rule = (request) => {
      request.url = request.url.replace("http://[::ffff:7f00:1]:1", "");
      request.headers.host = "127.0.0.1";
      return "pass";
    };
    const through = (service: string) => {
      const [, url] = new RegExp(`${service}Endpoint=(http://[^/]+)`).exec(proxy.connectionString)!;
      vi.stubEnv("HTTPS_PROXY", url);
      return azureStore(elsewhere, { namespace });
    };
    expect((await through("Table").table.get("p", "a"))?.fields.v).toBe("row");
    await through("Queue").queue(queueName).send("a");
    expect([proxy.counts.table, proxy.counts.queue]).toEqual([{ get: 1 }, { send: 1 }]);
  });

  test("table requests are those that the SDK's own methods send", async () => {
    const { proxy, store, namespace } = await setUp({ fresh: true });
    const name = `${namespace}jobs`;
    const sdk = TableClient.fromConnectionString(proxy.connectionString, name, {
      allowInsecureConnection: true,
    });
    const sent = [];
    const direct = azureStore(azurite.connectionString, { namespace });
    const [etag] = await direct.table.commit("p", [insert("a")]);
    proxy.rule = (request) => (sent.push(request), { status: 400, code: "Recorded" });

    // With one time for all, the signatures must be equal too.
    vi.setSystemTime(Date.now());
    onTestFinished(() => void vi.useRealTimers());

    const [partitionKey, key] = ["p|'", "k| %'"];
    const fields = { text: 'é"', data: bytes(5) };
    const entity = (rowKey = key) => ({ partitionKey, rowKey, ...fields });
    const filter = "PartitionKey eq 'p|''' and RowKey ge 'a' and RowKey lt 'b'";
    const { table } = store;
    const calls = [
      () => table.get(partitionKey, key),
      () => sdk.getEntity(partitionKey, key),
      () =>
        table.list(partitionKey, {
          from: "a",
          to: "b",
          limit: 5,
          cursor: "NextPartitionKey=1!x&NextRowKey=1!y",
        }),
      () => {
        const continuationToken = btoa('{"nextPartitionKey":"1!x","nextRowKey":"1!y"}');
        return sdk
          .listEntities({ queryOptions: { filter } })
          .byPage({ maxPageSize: 5, continuationToken })
          .next();
      },
      () => table.commit(partitionKey, [insert(key, fields)]),
      () => sdk.createEntity(entity()),
      () => table.commit(partitionKey, [{ type: "update", key, fields, etag }]),
      () => sdk.updateEntity(entity(), "Merge", { etag }),
      () => table.commit(partitionKey, [{ type: "upsert", key, fields }]),
      () => sdk.upsertEntity(entity(), "Replace"),
      () => table.delete(partitionKey, key, etag),
      () => sdk.deleteEntity(partitionKey, key, { etag }),
      () =>
        table.commit(partitionKey, [
          insert("a", fields),
          { type: "update", key, fields, etag },
          { type: "delete", key: "c" },
          { type: "upsert", key: "d", fields },
        ]),
      () =>
        sdk.submitTransaction([
          ["create", entity("a")],
          ["update", entity(), "Merge", { etag }],
          ["delete", entity("c")],
          ["upsert", entity("d"), "Replace"],
        ]),
    ];
    for (const call of calls) await failure(call());
    const createTable: Rule = (request) =>
      request.operation === "create"
        ? (sent.push(request), { status: 400, code: "Recorded" })
        : { status: 404, code: "TableNotFound" };
    proxy.rule = createTable;
    await failure(table.commit("p", [insert("a")]));
    await failure(sdk.createTable());

    const shapes = sent.map(shapeOf);
    expect(shapes).toHaveLength(calls.length + 2);
    expect(shapes.filter((_, at) => at % 2 === 0)).toEqual(shapes.filter((_, at) => at % 2 === 1));
  });

  test("a transaction's reply counts only when every operation is answered", () => {
    const reply = "--c\r\n\r\nHTTP/1.1 204 No Content\r\nETag: e\r\n\r\n";
    const operations = [insert("a"), insert("b")];
    expect(readTransaction(reply + reply, operations)).toEqual(["e", "e"]);
    expect(() => readTransaction(reply, operations)).toThrow();
    const xml = "<m:error><m:code>AuthenticationFailed</m:code></m:error>";
    expect(readError(403, xml).code).toBe("AuthenticationFailed");
  });
});

describe("a shared access signature", () => {
  function signed(connectionString: string, permissions: string) {
    const { credential } = blobSdk.BlobServiceClient.fromConnectionString(connectionString);
    const values = {
      services: "bqt",
      resourceTypes: "sco",
      permissions: blobSdk.AccountSASPermissions.parse(permissions),
      expiresOn: new Date(Date.now() + 3_600_000),
    };
    const sas = blobSdk.generateAccountSASQueryParameters(
      values,
      credential as blobSdk.StorageSharedKeyCredential,
    );
    const endpoints = connectionString.match(/\w+Endpoint=[^;]+/g)!.join(";");
    return { store: azureStore(`${endpoints};SharedAccessSignature=${sas}`), sas };
  }

  test("reaches all three services", async () => {
    expect(await roundTrip(signed(azurite.connectionString, "rwdlacup").store, "signed")).toEqual(
      ROUND_TRIP,
    );
  });

  test.each<Fault>([{ status: 403, code: "AuthenticationFailed" }, "refuse"])(
    "stays out of errors after %j",
    async (fault) => {
      const { proxy, queueName } = await setUp({ fresh: true });
      const { store, sas } = signed(proxy.connectionString, "r");
      proxy.rule = () => fault;
      for (const error of await Promise.all(everyService(store, queueName).map(failure))) {
        expect(error.message).toMatch(/signature has not expired|ECONNRESET/);
        const shown = inspect(error, { depth: 9, showHidden: true });
        expect(shown).not.toContain("sig=");
        expect(shown).not.toContain(sas.signature);
      }
    },
  );
});

describe.concurrent("faults", () => {
  test.for<Fault>(["503", TIMED_OUT, "refuse", "drop", "truncate"])(
    "reads and sends outlast a passing %j",
    async (fault, context) => {
      const { proxy, store, queueName } = await setUp(context);
      const twice = <T>(call: () => Promise<T>) => ((proxy.rule = inTurn(fault, fault)), call());
      const content = bytes(100_000);
      await twice(() => store.blobs.put("x", content));
      expect(sameBytes(await twice(() => store.blobs.get("x")), content)).toBe(true);
      expect((await twice(() => store.blobs.list("x"))).items).toHaveLength(1);
      await twice(() => store.blobs.delete("x"));
      expect((await twice(() => store.table.get("p", "a")))?.fields).toEqual({ v: "row" });
      expect((await twice(() => store.table.list("p", ALL))).items).toHaveLength(2);
      await twice(() => store.queue(queueName).send("again"));
      expect((await store.queue(queueName).receive(1, 30))[0].text).toBe("again");
    },
  );

  test.for<[Fault, number, boolean]>([
    [{ status: 503, code: "ServiceUnavailable" }, 1, false],
    [{ status: 500, code: "InternalError" }, 2, false],
    ["refuse", 2, false],
    ["drop", 1, true],
    ["drop", 2, true],
    ["truncate", 2, true],
    [{ status: 409, code: "TableBeingDeleted" }, 1, false],
  ])(
    "after %j, a commit of %i is neither repeated nor called a conflict",
    async ([fault, size, stored], context) => {
      const { proxy, store } = await setUp(context);
      proxy.rule = inTurn(fault);
      const operations = [insert("x"), insert("y")].slice(0, size);
      expect(await failure(store.table.commit("p", operations))).toBeInstanceOf(StorageError);
      expect(proxy.total()).toBe(1);
      expect((await store.table.get("p", "x")) !== undefined).toBe(stored);
    },
  );

  test.for<Fault>(["503", TIMED_OUT, { status: 429, code: "TooManyRequests" }])(
    "writes that are throttled with %j are repeated, and applied once",
    async (fault, context) => {
      const { proxy, store, queueName } = await setUp(context);
      const twice = <T>(call: () => Promise<T>) => ((proxy.rule = inTurn(fault, fault)), call());
      const [etag] = await twice(() => store.table.commit("p", [insert("x")]));
      await twice(() => store.table.commit("p", [insert("y"), insert("z")]));
      expect(await twice(() => store.table.delete("p", "x", etag))).toBe(true);
      expect(await twice(() => store.queue(queueName).receive(1, 30))).toEqual([]);
      expect(proxy.counts.table).toEqual({ insert: 3, transaction: 3, delete: 3 });
    },
  );

  test.for([
    (table) => table.commit("p", [insert("x")]),
    (table) => table.commit("p", [insert("x"), insert("y")]),
    (table, etag) => table.commit("p", [{ type: "update", key: "a", etag, fields: {} }]),
    (table) => table.commit("p", [{ type: "delete", key: "a" }]),
    (table, etag) => table.delete("p", "a", etag),
  ])(
    "a write that times out and yet lands is not said to have failed (%#)",
    async (write, context) => {
      const { proxy, store, namespace } = await setUp(context);
      const { table } = azureStore(azurite.connectionString, { namespace });
      const { etag } = (await table.get("p", "a"))!;
      proxy.rule = () => (proxy.total() > 1 ? "pass" : write(table, etag).then(() => TIMED_OUT));
      expect(await failure(write(store.table, etag))).toBeInstanceOf(UnclearConflictError);
    },
  );

  test("a guarded delete whose reply is lost does not deny having deleted", async (context) => {
    const { proxy, store } = await setUp(context);
    const { etag } = (await store.table.get("p", "a"))!;
    proxy.rule = inTurn("drop");
    expect(await failure(store.table.delete("p", "a", etag))).toBeInstanceOf(StorageError);
  });

  test("a large blob is whole though the first reply to each kind of request is lost", async (context) => {
    const { proxy, store } = await setUp(context);
    proxy.rule = ({ operation }) => (proxy.counts.blob[operation] === 1 ? "drop" : "pass");
    const content = bytes(1_500_000);
    await store.blobs.put("x", content);
    expect(sameBytes(await store.blobs.get("x"), content)).toBe(true);
  });

  test.for<[Fault, RegExp]>([
    ["503", /answered 503 \(ServerBusy\)/],
    [TIMED_OUT, /answered 500 \(OperationTimedOut\)/],
    ["refuse", /ECONNRESET/],
    ["hang", /no progress for 4 s/],
  ])(
    "a lasting %j fails every call by its cause, and calls work again after it",
    async ([fault, message], context) => {
      const { proxy, store, queueName } = await setUp(context);
      proxy.rule = () => fault;
      for (const error of await Promise.all(everyService(store, queueName).map(failure))) {
        expect(error).toBeInstanceOf(StorageError);
        expect(error.message).toMatch(message);
      }
      proxy.rule = () => "pass";
      await Promise.all(everyService(store, queueName));
    },
  );

  test("a reply that stops halfway meets the deadline", async (context) => {
    const { proxy, store } = await setUp(context);
    proxy.rule = () => "stall";
    for (const error of await Promise.all(
      [store.blobs.get("blob"), store.table.get("p", "a")].map(failure),
    )) {
      expect(error.message).toMatch(/no progress/);
    }
  });

  test("a blob that takes longer than the deadline crosses a slow link", async (context) => {
    const { proxy, store } = await setUp(context);
    proxy.rule = () => ({ bytesPerSecond: 1_000_000 });
    const content = bytes(4_500_000);
    await store.blobs.put("x", content);
    expect(sameBytes(await store.blobs.get("x"), content)).toBe(true);
  });
});

test("slow pages are waited for while a probe is answered, but an urgent one is not", async () => {
  const { proxy, store } = await setUp();
  const advance = holdDeadlines();
  let release;
  const held = new Promise<Fault>((resolve) => (release = resolve));
  const arrival = (count: number) =>
    new Promise<void>((resolve) => {
      proxy.rule = ({ operation }) => {
        if (proxy.total() === count) resolve();
        return operation === "list" ? held : "pass";
      };
    });
  const { table, blobs } = store;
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
