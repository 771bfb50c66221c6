/** Quayside's functions on the local host, with HTTP streams off and on. */
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";
import { beforeAll, describe, expect, test } from "vitest";
import { newNamespace, type Api } from "../support/api.js";
import { fixture } from "../support/host.js";
import { memoryApp } from "../support/memory-app.js";
import { useAzurite } from "../support/use-azurite.js";
import { until } from "../support/wait.js";
import { HOOK_SECRET, PAYLOADS, sendEveryWay, tour } from "./every-route.js";
import { openHost, send, statusWith, UNFIT, utf8 } from "./helpers.js";

const azurite = useAzurite();
const hosts = {};

beforeAll(async () => {
  for (const STREAMS of ["off", "on"]) {
    const env = { STREAMS, HOOK_SECRET, NAMESPACE: newNamespace() };
    hosts[STREAMS] = await azurite.startHost({ app: fixture("host-routes"), env }, openHost);
  }
});

test("every route succeeds, and gives the same replies with streams on and off", async () => {
  const [off, on] = await Promise.all([tour(hosts.off.api), tour(hosts.on.api)]);
  expect(on.replies).toEqual(off.replies);

  const successes = on.replies.filter(({ status }) => status < 300);
  const unused = on.routes.filter((route) => {
    const pattern = new RegExp(`^${route.replace(/\{\w+\}/g, "[^/?]+")}(\\?|$)`);
    return !successes.some(({ request }) => pattern.test(request));
  });
  expect(unused, "Add these to useEveryRoute").toEqual([]);

  // Only with streams does the host mix a body's fields with the rest of the request.
  await hosts.on.api.put("/manage/topics/news/bindings/inbox", { patterns: ["#"] });
  await Promise.all(PAYLOADS.slice(1).map((_, n) => sendEveryWay(on.call, n + 1)));
});

/** Declares a pull queue in which the first group has one job, the second two, and so on. */
async function fill(api, groups) {
  await api.put("/manage/queues/named", { kind: "pull" });
  const items = groups.flatMap((group, i) => Array(i + 1).fill({ data: i, group }));
  expect((await api.post("/queues/named/batch", items)).status).toBe(202);
  return async (path) => {
    const { body } = await api.get(path);
    return body.counts ? [body.group, body.counts.queued] : body.detail;
  };
}

const NAMES = ["aA", "a%41", "a b", "a%20b", "a+b", "100%", "%2e", "%FF", "März?#&", "日本\\"];

test("a group is counted by its name, whatever that is", async () => {
  const names = [...NAMES, "a/b", "a%2Fb", "a/b%2Fc", "/", ".."];
  const counted = await fill(memoryApp({ queues: [] }).api, names);
  for (const root of ["", "/manage"]) {
    for (const [i, name] of names.entries()) {
      const query = new URLSearchParams({ name });
      expect(await counted(`${root}/queues/named/groups?${query}`)).toEqual([name, i + 1]);
    }
    expect(await counted(`${root}/queues/named/groups`)).toMatch(/^name: /);
  }
});

describe.each(["off", "on"])("with streams %s", (streams) => {
  let api: Api;
  beforeAll(async () => {
    ({ api } = hosts[streams]);
    await api.put("/manage/queues/hooked", { kind: "pull" });
  });

  test("a group in a path is that group, or is refused if the host leaves a doubt", async () => {
    const names = [...NAMES, "a/b", "2031/03/09"];
    const counted = await fill(api, [...names, "c%2Fd", "e%2ff", "g/h%2Fi"]);
    const byPath = (name) => counted(`/queues/named/groups/${encodeURIComponent(name)}`);
    for (const [i, name] of names.entries()) expect(await byPath(name)).toEqual([name, i + 1]);
    expect(await byPath("no/jobs")).toEqual(["no/jobs", 0]);
    for (const name of ["c/d", "c%2Fd", "e%2ff", "g/h%2Fi"]) {
      expect(await byPath(name)).toContain("Use groups?name=");
    }
    const name = [...NAMES, "a%2Fb/.."].join("");
    const query = new URLSearchParams({ name });
    expect(await counted(`/queues/named/groups?${query}`)).toEqual([name, 0]);
  });

  test("an escape in a queue's name is not decoded twice", async () => {
    expect((await api.post("/queues/%2565cho/jobs", {})).body.detail).toContain('"%65cho"');
  });

  test("a POST with no body and no length is empty, and not taken for a dropped body", async () => {
    const url = `${hosts[streams].url}/api/queues/hooked/jobs`;
    expect(await statusWith(url, "Content-Type: text/plain", "POST")).toBe(400);
  });

  const submit = (hook: string, query = "", headers = {}) =>
    api.post(`/queues/hooked/jobs${query}`, "café", { "x-hook": hook, ...headers });

  test("invocation hooks read the whole request and the reply", async () => {
    const { reply, ...seen } = (await submit("read", "?key=k1", { "x-forwarded-for": "far" })).body;
    expect(seen).toEqual({
      isRequest: true,
      rest: "hooked/jobs",
      key: "k1",
      sentBy: [new URL(hosts[streams].url).host, "far"],
      text: "café",
    });
    expect(JSON.parse(reply)).toMatchObject({ key: "k1", state: "queued" });
  });

  test("hooks set and delete a request's headers, and change the reply in place", async () => {
    const keyed = { "idempotency-key": "sent" };
    const { body, headers } = await submit("setHeader", "", keyed);
    expect([body.key, headers.get("x-hook")]).toEqual(["from-the-hook", "yes"]);
    expect(headers.get("set-cookie")).toMatch(/^seen=yes/);
    expect((await submit("none", "", keyed)).body.key).toBe("sent");
    const unkeyed = await submit("deleteHeader", "", keyed);
    expect([unkeyed.status, unkeyed.body.key]).toEqual([202, undefined]);
  });

  test("a hook replaces the request", async () => {
    const { id } = (await submit("replace")).body;
    expect((await api.get(`/manage/queues/hooked/jobs/${id}/payload`)).text).toBe("replaced");
  });

  test.each([
    ["define", 202, "application/json", '["ann",false,true]'],
    ["response", 200, "text/x-own", "own"],
    ["nothing", 204, null, ""],
    ["throwBefore", 500, null, ""],
    ["throwAfter", 500, null, ""],
    ["unsendable", 500, null, ""],
  ])("the hook %s gives %i", async (hook, ...expected) => {
    const { status, headers, text } = await submit(hook);
    expect([status, headers.get("content-type"), text]).toEqual(expected);
  });

  test("the app's own function answers even if it throws, or its hook does", async () => {
    expect((await api.get("/ownThrows")).status).toBe(500);
    expect((await api.get("/own", { "x-hook": "throwBefore" })).status).toBe(500);
    expect((await api.get("/own", { "x-hook": "nothing" })).status).toBe(204);
  });
});

test.each(["März", "日本 5 €"])("without streams, a header keeps the text %s", async (text) => {
  const { url, api } = hosts.off;
  const post = async (path, headers) => {
    const options = { method: "POST", headers, body: Buffer.from("hello") };
    return JSON.parse((await send(`${url}/api${path}`, options)).text);
  };
  await api.put("/manage/queues/headers", { kind: "pull" });
  await api.put("/manage/topics/news/bindings/headers", { patterns: ["#"] });
  const value = utf8(text);

  const event = { "ce-specversion": "1.0", "ce-source": "s", "ce-type": "t", "ce-id": value };
  expect((await post("/queues/headers/jobs", event)).key).toBe(`s ${text}`);
  const { jobs } = await post("/hooks/shop", { "x-token": "a secret", "x-id": value });
  expect((await api.job("headers", jobs[0].id)).key).toContain(text);
  expect((await post("/queues/headers/jobs", { "user-agent": value })).state).toBe("queued");
  const refusal = await post("/queues/headers/jobs", { "idempotency-key": value });
  expect(refusal.detail).toContain("For other text use ?key=");
});

test("with streams, what the host does not forward fails, and a slow upload goes on", async () => {
  const { url, api, output } = hosts.on;
  const pid = (await api.get("/own")).text;
  await api.put("/manage/queues/slow", { kind: "pull" });
  const uploads = [{}, { "content-length": 4 }].map((headers) => {
    const request = http.request(`${url}/api/queues/slow/jobs`, { method: "POST", headers });
    request.flushHeaders();
    return { request, reply: once(request, "response") };
  });

  // The query hides the true headers from the invocation.
  const paths = ["health", "health?headers=none", "second/health", "own"];
  const failing = paths.flatMap((to) => UNFIT.map((line) => statusWith(`${url}/api/${to}`, line)));
  // The library's server refuses this itself, and its invocation must end too.
  const large = statusWith(`${url}/api/health`, `X-Tag: ${"a".repeat(20_000)}`);
  expect(await Promise.all([large, ...failing])).toEqual([431, ...failing.map(() => 500)]);
  await until(() => output().match(/Failed.*did not forward the request/g).length === 17);

  for (const { request, reply } of uploads) {
    request.end("slow");
    const { id } = await json((await reply)[0]);
    expect((await api.get(`/manage/queues/slow/jobs/${id}/payload`)).text).toBe("slow");
  }
  expect((await api.get("/second/health")).status).toBe(200);
  expect((await api.get("/own")).text).toBe(pid);
});

test("with streams, a request that the library cannot read fails", async () => {
  expect((await hosts.on.api.post("/own", { Headers: { "no name": "€" } })).status).toBe(500);
});
