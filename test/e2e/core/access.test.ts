import { validate } from "@readme/openapi-parser";
import { describe, expect, test } from "vitest";
import { apiAt } from "../../support/api.js";
import { until } from "../../support/wait.js";
import { JSON_TYPE, useRig } from "./rig.js";

const ROLES = ["producers", "consumers", "operators"];
const rig = useRig({
  queues: { invoices: { attempts: 2, backoffSeconds: 0 }, payments: { schema: true } },
  env: { PRODUCTION: "true", QUAYSIDE_LOG_EVERY_RUN: "true" },
  args: ROLES.flatMap((role) => ["--key", `zz_quayside_${role}=key-of-${role}`]),
});
const as = (role: string) => apiAt(rig.hosts[0].url, { "x-functions-key": `key-of-${role}` });

describe.concurrent("function keys", () => {
  test("open every route of their own role, and no other", async () => {
    const { paths } = (await rig.api.get("/openapi.json")).body;
    const seen = new Set();
    for (const [template, operations] of Object.entries(paths)) {
      for (const [method, { tags, security }] of Object.entries(operations)) {
        if (security.length === 0) continue;
        seen.add(tags[0]);
        const path = template.replace(/{\w+}/g, "missing");
        const admitted = [];
        for (const role of [...ROLES, "nobody"]) {
          // A wrong body keeps an admitted request from changing anything.
          const body = method === "get" ? undefined : "{";
          const reply = await as(role).call(method.toUpperCase(), path, body);
          if (reply.status !== 401) admitted.push(role);
        }
        expect([method, path, admitted]).toEqual([method, path, tags]);
      }
    }
    expect(seen).toEqual(new Set(ROLES));
  });

  test("keep a payload from the producer, by any path", async () => {
    const producer = as("producers");
    const { id } = (await producer.post("/queues/invoices/jobs", { do: "return", iban: "XX99" }))
      .body;
    const paths = [
      `/queues/invoices/jobs/${id}`,
      `/queues/invoices/jobs/${id}/payload`,
      `/manage/queues/invoices/jobs/${id}/payload`,
      `/queues/..%2Fmanage/queues/invoices/jobs/${id}/payload`,
    ];
    const replies = await Promise.all(paths.map((path) => producer.get(path)));
    expect(replies.map(({ status }) => status)).toEqual([200, 404, 401, 404]);
    expect(replies.map(({ text }) => text).join()).not.toContain("XX99");
    expect((await as("operators").get(paths[2])).text).toContain("XX99");
  });

  test("may be given in the query", async () => {
    const query = "code=key-of-producers&clientId=default";
    const reply = await rig.api.post(`/queues/invoices/jobs?${query}`, "x");
    expect(reply.status).toBe(202);
    expect(reply.text + reply.headers.get("location")).not.toContain("key-of-producers");
  });
});

describe.concurrent("with no key", () => {
  test("health answers 200", async () => {
    const { status, body } = await rig.api.get("/health");
    expect([status, body]).toEqual([200, { status: "ok" }]);
    expect((await rig.api.call("HEAD", "/health")).status).toBe(200);
  });

  test("the OpenAPI document is valid, and names the routes but no queue", async () => {
    const { body, text } = await rig.api.get("/openapi.json");
    expect(await validate(structuredClone(body))).toMatchObject({ valid: true, warnings: [] });
    expect(body.servers).toEqual([{ url: "/api" }]);
    expect(body.paths).toMatchObject({
      "/queues/{queue}/jobs": { post: { responses: { 200: {}, 202: {} } } },
      "/queues/{queue}/batch": { post: { responses: { 202: {}, 207: {}, 422: {} } } },
      "/queues/{queue}/jobs/{id}": { get: {}, delete: {} },
      "/manage/queues/{queue}/redrive": { post: { requestBody: {} } },
      "/health": { get: { security: [] } },
    });
    expect(text).not.toContain("invoices");
  });

  test("the OpenAPI document gives numbers and flags in a query their own types", async () => {
    const { paths } = (await rig.api.get("/openapi.json")).body;
    const typeOf = ({ parameters }, name) => parameters.find((p) => p.name === name).schema.type;
    expect(typeOf(paths["/queues/{queue}/jobs"].post, "delay")).toBe("number");
    expect(typeOf(paths["/manage/queues/{queue}/jobs"].get, "limit")).toBe("integer");
    expect(typeOf(paths["/topics/{topic}"].post, "mandatory")).toBe("boolean");
  });
});

test("the log has a line for each outcome, and no payload, key, result or error text", async () => {
  const producer = as("producers");
  const secret = "hunter2";
  await producer.post("/queues/payments/jobs", { amount: secret });
  await producer.post("/queues/invoices/jobs", `{${secret}`, JSON_TYPE);
  const outcomes = {
    done: { do: "return", value: secret },
    "failed \\(attempt 1\\)": { do: "fail", errors: [secret] },
    "dead \\(permanent\\)": { do: "reject", message: secret },
  };
  for (const [n, [outcome, payload]] of Object.entries(outcomes).entries()) {
    const { id } = (await producer.post(`/queues/invoices/jobs?key=${secret}${n}`, payload)).body;
    await until(() => new RegExp(`invoices ${id} ${outcome}`).test(rig.hosts[0].output()));
  }
  expect(rig.hosts[0].output()).not.toContain(secret);
});

test("an app can take a prefix and a namespace, and serve some roles only", async () => {
  const register = { namespace: "billing", routePrefix: "work", http: ["producers"] };
  const { api } = await rig.addHost({ register, inProcess: true });
  const { headers, body } = await api.post("/work/queues/invoices/jobs", "x", {
    prefer: "wait=60",
  });
  expect(body.state).toBe("done");
  expect(headers.get("location")).toBe(`/api/work/queues/invoices/jobs/${body.id}`);
  expect((await api.get("/work/manage/queues")).status).toBe(404);
  expect((await api.get("/health")).status).toBe(404);
  expect((await api.get("/work/openapi.json")).text).not.toContain("/manage/");
  expect((await as("producers").get(`/queues/invoices/jobs/${body.id}`)).status).toBe(404);
});

test.for([
  ["a wrong queue", { attempts: 0 }, /queue "jobs".*attempts/],
  ["a missing setting", { source: { queue: "inbox", connection: "PARTNER" } }, /PARTNER/],
  ["a timeout that host.json cuts short", { timeoutSeconds: 600 }, /functionTimeout of 600 s/],
])("the host does not start with %s, and names it", async ([, jobs, cause]) => {
  const { message } = await rig.addHost({ queues: { jobs } }).catch((error) => error);
  expect(message).toContain("ended with code 1");
  expect(message).toMatch(cause);
});
