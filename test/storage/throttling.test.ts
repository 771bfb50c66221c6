import { expect, test } from "vitest";
import { createEngine } from "../../shared/engine/engine.js";
import { serverFor } from "../../shared/http/index.js";
import { defineQueue } from "../../shared/app/define-queue.js";
import { defineApp } from "../../shared/model/app.js";
import { startFaultProxy } from "../support/fault-proxy.js";
import { useAzurite } from "../support/use-azurite.js";
import { azureStore, many, TIMED_OUT } from "./helpers.js";

const host = { timeoutSeconds: 600, pollingSeconds: 1, decodesMessages: false, development: false };
const items = many(128, (data) => ({ data, key: `k${data}` }));

const azurite = useAzurite();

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
  const throttle = (fault, isBusy) => {
    proxy.resetCounts();
    proxy.rule = (request) => {
      if (request.operation === "get" && /RowKey='job/.test(request.url))
        jobReads.push(request.url);
      return isBusy(request) ? fault : "pass";
    };
  };
  return { proxy, post, throttle, jobReads };
}

const isWrite = ({ method }) => method !== "GET";

test.concurrent.for([
  ["all requests", "503", () => true],
  ["writes", "503", isWrite],
  ["all requests", TIMED_OUT, () => true],
  ["writes", TIMED_OUT, isWrite],
])("submits outlast 3 s in which %s get %j", async ([, fault, applies], context) => {
  const { proxy, post, throttle, jobReads } = await setUp(context);
  let end;
  throttle(fault, (request) => applies(request) && Date.now() < (end ??= Date.now() + 3000));
  const replies = await Promise.all([
    post("jobs?key=one", 1),
    post("jobs", "x".repeat(100_000)),
    post("batch", items),
  ]);
  expect(replies).toMatchObject([
    { status: 202, duplicate: false },
    { status: 202, duplicate: false },
    { status: 202, accepted: 128 },
  ]);
  expect(jobReads).toEqual([]);
  // Each of the 16 shards tries eight times at most while throttled, and then writes its packs.
  expect(proxy.counts.table.transaction).toBeLessThanOrEqual(16 * 11);
});

test.concurrent("a used key is found after 2 s in which writes time out", async (context) => {
  const { post, throttle } = await setUp(context);
  await post("jobs?key=one", 1);
  let end;
  throttle(TIMED_OUT, (request) => isWrite(request) && Date.now() < (end ??= Date.now() + 2000));
  expect(await post("jobs?key=one", 1)).toMatchObject({ duplicate: true });
});

test.concurrent("throttling that lasts ends in a 503, and no job is read back", async (context) => {
  const { post, throttle, jobReads } = await setUp(context);
  throttle("503", isWrite);
  const detail = expect.stringContaining("ServerBusy");
  expect(await post("batch", items)).toMatchObject({ status: 503, detail });
  expect(jobReads).toEqual([]);
});
