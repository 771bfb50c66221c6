import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { items } from "../support/lists.js";
import { expectProblem, JSON_TYPE, MiB, MemoryRig } from "./rig.js";

const rig = new MemoryRig({ jobs: {}, payments: { schema: true }, small: { maxLength: 2 } });
const ID = "0".repeat(32);
const DEBOUNCE = "debounceKey=a&debounceSeconds=5";
const gzip = { "content-encoding": "gzip" };
const bomb = gzipSync(Buffer.alloc(32 * MiB + 1));
const typed = (type: string) => ({ "content-type": type });

const STATUSES = {
  unknown_job: 404,
  unknown_queue: 404,
  not_found: 404,
  method_not_allowed: 405,
  too_large: 413,
  unsupported_encoding: 415,
};
/** Each code has one status, which is 400 unless it is listed above. */
const expectRefusal = (reply, code, detail) =>
  expectProblem(reply, STATUSES[code] ?? 400, code, detail);
const nested = (depth: number) => "[".repeat(depth) + "]".repeat(depth);

describe("a submit is refused", () => {
  test.for([
    ["an empty body", "", JSON_TYPE, "empty_payload", /empty/],
    ["broken JSON", '{\n"a": }', JSON_TYPE, "invalid_json", /line 2, column 6/],
    ["two JSON values", "{} {}", JSON_TYPE, "invalid_json", /column 4/],
    ["blank JSON", " \n", JSON_TYPE, "invalid_json", /expected a value/],
    ["JSON 257 levels deep", nested(257), JSON_TYPE, "invalid_json", /256 levels/],
    ["JSON a million levels deep", nested(1e6), JSON_TYPE, "invalid_json", /256 levels/],
    ["an endless number", "9".repeat(MiB), JSON_TYPE, "invalid_json", /number/],
    ["JSON that is not UTF-8", Buffer.from('"é"', "latin1"), JSON_TYPE, "invalid_request", /utf-8/],
    ["an unknown charset", "a", typed("text/plain; charset=x"), "invalid_request", /"x"/],
    ["gzip that inflates past it", bomb, gzip, "too_large", /32 MiB/],
    ["gzip that is cut short", gzipSync("hello").subarray(0, 15), gzip, "invalid_request", /gzip/],
    ["another compression", "a", { "content-encoding": "br" }, "unsupported_encoding", /"br"/],
    ["a key with an open quote", "a", { "idempotency-key": '"a' }, "invalid_request", /quotes/],
  ])("for %s", async ([, body, headers, code, detail]) => {
    expectRefusal(await rig.api.post("/queues/jobs/jobs", body, headers), code, detail);
  });

  test.for([
    ["key=", /key.*empty/],
    [`key=${"k".repeat(1025)}`, /key.*1024/],
    ["key=a&key=b", /key.*twice/],
    ["delay=soon", /delay.*number/],
    ["delay=", /delay.*number/],
    ["delay=-1", /delay/],
    ["delay=1e12", /delay/],
    ["dealy=5", /"dealy".*delay/],
    ["runAt=tomorrow", /runAt.*ISO 8601/],
    ["runAt=2031-03-09T01:30:00", /runAt.*offset/],
    ["runAt=2031-02-30T00:00:00Z", /runAt/],
    ["delay=5&runAt=2031-03-09T01:30:00Z", /delay or runAt/],
    ["delay=5&orderKey=a", /orderKey.*delay/],
    ["priority=urgent", /priority: must be "high", "normal" or "low"/],
    ["tenant=", /tenant: must not be empty/],
    [`tenant=${"x".repeat(1025)}`, /tenant: may have 1024 characters/],
    ["debounceKey=a", /both debounceKey and debounceSeconds/],
    ["debounceMaxSeconds=5", /both debounceKey and debounceSeconds/],
    ["debounceKey=a&debounceSeconds=0", /debounceSeconds/],
    [`${DEBOUNCE}&debounceMaxSeconds=4`, /debounceMaxSeconds: must not be less/],
    [`${DEBOUNCE}&key=k`, /debounce cannot have a key/],
    [`${DEBOUNCE}&orderKey=k`, /debounce cannot have an orderKey/],
    [`${DEBOUNCE}&delay=0`, /debounce cannot have a delay/],
    [`${DEBOUNCE}&runAt=2032-01-01T00:00Z`, /debounce cannot have a runAt/],
  ])("for the wrong parameter %#", async ([query, detail]) => {
    const reply = await rig.api.post(`/queues/jobs/jobs?${query}`, { n: 1 });
    expectProblem(reply, 400, "invalid_request", detail);
  });

  test("for two different keys", async () => {
    const reply = await rig.api.post("/queues/jobs/jobs?key=a", "x", { "idempotency-key": "b" });
    expectProblem(reply, 400, "invalid_request", /different keys/);
  });

  test("for a payload that fails the schema, however large", async () => {
    const reply = await rig.api.post("/queues/payments/jobs", { amount: "x".repeat(MiB) });
    expectProblem(reply, 422, "schema_failed", /^amount: .{1,200}$/);
  });

  test.for(["nowhere", "JOBS", "quayside", "x".repeat(300)])(
    "for the unknown queue %#",
    async (name) => {
      expectProblem(await rig.api.post(`/queues/${name}/jobs`, "x"), 404, "unknown_queue", /queue/);
    },
  );
});

describe("a batch is refused whole", () => {
  test.for([
    ["no body", "", "empty_payload", /no items/],
    ["an empty array", "[]", "empty_payload", /no items/],
    ["an array that is cut short", '[{"data":1},{"data"', "invalid_json", /JSON/],
    ["CSV", "a,b\n1,2\n", "invalid_json", /JSON array/],
    ["one item spread over lines", '{\n"data": [\n1\n]\n}', "invalid_json", /JSON array/],
    [
      "items wrapped in an object",
      '{"jobs": [\n{"data":1},\n{"data":2}\n]}',
      "invalid_json",
      /JSON array/,
    ],
    ["10,001 items", items(10_001), "too_large", /10000/],
    ["10,001 lines", '{"data":1}\n'.repeat(10_001), "too_large", /10000/],
  ])("for %s", async ([, body, code, detail]) => {
    expectRefusal(await rig.api.post("/queues/jobs/batch", body), code, detail);
  });
});

describe("other requests are refused", () => {
  const ALL = { all: true };
  const manage = "/manage/queues/jobs";
  test.for([
    ["GET", `/queues/jobs/jobs/${ID}`, undefined, "unknown_job", /no job/],
    ["GET", "/queues/jobs/jobs/it's", undefined, "unknown_job", /no job/],
    ["DELETE", `/queues/jobs/jobs/${ID}`, undefined, "unknown_job", /no job/],
    ["GET", `${manage}/jobs/${ID}/payload`, undefined, "unknown_job", /no job/],
    ["GET", "/manage/queues/nowhere", undefined, "unknown_queue", /nowhere/],
    ["POST", "/queues/jobs", "x", "not_found", /openapi\.json/],
    ["PUT", "/queues/jobs/jobs", "x", "method_not_allowed", /POST/],
    ["GET", `${manage}/jobs?state=failed`, undefined, "invalid_request", /state.*dead/],
    ["GET", `${manage}/jobs?status=dead`, undefined, "invalid_request", /"status".*state/],
    ["GET", `${manage}/jobs?orderKey=a`, undefined, "invalid_request", /orderKey.*key/],
    ["PATCH", `${manage}?paused=true`, undefined, "invalid_request", /"paused".*JSON body/],
    ["DELETE", `/queues/jobs/jobs/${ID}?force=1`, undefined, "invalid_request", /"force"/],
    ["GET", `${manage}/jobs?limit=0`, undefined, "invalid_request", /limit/],
    ["GET", `${manage}/jobs?cursor=made-up`, undefined, "invalid_request", /cursor/],
    ["POST", `${manage}/discard`, undefined, "invalid_request", /exactly one of/],
    ["POST", `${manage}/discard`, { all: false }, "invalid_request", /all/],
    ["POST", `${manage}/discard`, { errorContains: "" }, "invalid_request", /errorContains/],
    ["POST", `${manage}/discard`, { all: true, ids: [ID] }, "invalid_request", /exactly one/],
    ["POST", `${manage}/discard?errorContains=a`, ALL, "invalid_request", /errorContains/],
    ["POST", `${manage}/redrive`, { ids: ["7"] }, "invalid_request", /job id/],
    ["POST", `${manage}/redrive`, { all: true, cursor: "x" }, "invalid_request", /cursor/],
    ["POST", `${manage}/redrive`, "{all}", "invalid_json", /JSON/],
  ])("%s %s %j", async ([method, path, body, code, detail]) => {
    expectRefusal(await rig.api.call(method, path, body), code, detail);
  });
});

test("a full queue answers 429, still knows its keys, and has room once a job ends", async () => {
  const submit = (key: string) => rig.api.post(`/queues/small/jobs?delay=3600&key=${key}`, "x");
  const { id } = (await submit("a")).body;
  await submit("b");
  const refused = await submit("c");
  expectProblem(refused, 429, "queue_full", /maxLength of 2/);
  expect(Number(refused.headers.get("retry-after"))).toBeGreaterThan(0);
  expect((await submit("a")).body).toMatchObject({ id, duplicate: true });
  await rig.api.delete(`/queues/small/jobs/${id}`);
  expect((await submit("c")).body).toMatchObject({ state: "queued", duplicate: false });
});

test("nothing that was refused is stored or run", async () => {
  const partitions = rig.app.store.table.partitions().filter((name) => name !== "app");
  expect(new Set(partitions.map((name) => name.split("|")[1]))).toEqual(new Set(["small"]));
  for (const queue of ["jobs", "payments"]) expect(await rig.depth(`quayside-${queue}`)).toBe(0);
  expect(await rig.blobNames()).toEqual([]);
  expect(rig.journal()).toEqual([]);
});
