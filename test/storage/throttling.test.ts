import { afterAll, beforeAll, expect, test } from "vitest";
import { createEngine } from "../../shared/engine/engine.js";
import { serverFor } from "../../shared/http/index.js";
import { defineQueue } from "../../shared/app/define-queue.js";
import { defineApp } from "../../shared/model/app.js";
import { openAccount, type TestAccount } from "../support/account.js";
import { startFaultProxy } from "../support/fault-proxy.js";
import { azureStore } from "./helpers.js";

const host = { timeoutSeconds: 600, pollingSeconds: 1, decodesMessages: false, development: false };
const items = Array.from({ length: 300 }, (_, data) => ({ data, key: `k${data}` }));

let azurite: TestAccount;
beforeAll(() => void (azurite = openAccount()));
afterAll(() => azurite.close());

async function setUp({ onTestFinished }) {
  const proxy = await startFaultProxy(azurite);
  onTestFinished(() => proxy.stop());
  const app = defineApp({ queues: [defineQueue({ name: "jobs", handler() {} })] }, host);
  const engine = createEngine({ app, host, store: azureStore(proxy.connectionString) });
  const serve = serverFor(engine, "", "producers", ["producers"]);
  async function post(path, body) {
    const url = new URL(`http://127.0.0.1/queues/jobs/${path}`);
    const headers = new Headers({ "content-type": "application/json" });
    const read = async () => Buffer.from(JSON.stringify(body));
    const reply = await serve({ method: "POST", url, headers, read }, { log() {}, warn() {} });
    return { status: reply.status, ...JSON.parse(reply.body) };
  }
  await post("jobs", "first");
  const jobReads: string[] = [];
  const throttle = (isBusy) => {
    proxy.resetCounts();
    proxy.rule = (request) => {
      if (request.operation === "get" && /RowKey='job/.test(request.url))
        jobReads.push(request.url);
      return isBusy(request) ? "503" : "pass";
    };
  };
  return { proxy, post, throttle, jobReads };
}

const isWrite = ({ method }) => method !== "GET";

test.concurrent.for([
  ["every request", () => true],
  ["writes", isWrite],
])("submits outlast 3 s in which storage throttles %s", async ([, applies], context) => {
  const { proxy, post, throttle, jobReads } = await setUp(context);
  let end;
  throttle((request) => applies(request) && Date.now() < (end ??= Date.now() + 3000));
  const replies = await Promise.all([
    post("jobs?key=one", 1),
    post("jobs", "x".repeat(100_000)),
    post("batch", items),
  ]);
  expect(replies).toMatchObject([
    { status: 202, duplicate: false },
    { status: 202, duplicate: false },
    { status: 202, accepted: 300 },
  ]);
  expect(jobReads).toEqual([]);
  // Each of the 16 shards tries eight times at most while throttled, and then writes its packs.
  expect(proxy.counts.table.transaction).toBeLessThanOrEqual(16 * 11);
});

test.concurrent("throttling that lasts ends in a 503, and no job is read back", async (context) => {
  const { post, throttle, jobReads } = await setUp(context);
  throttle(isWrite);
  expect(await post("batch", items)).toMatchObject({
    status: 503,
    detail: expect.stringContaining("ServerBusy"),
  });
  expect(jobReads).toEqual([]);
});
