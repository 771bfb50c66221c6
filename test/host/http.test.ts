import { createHash, randomBytes } from "node:crypto";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { connectionStringFor } from "../../cli/dev/azurite.js";
import { fixture, startHost, type TestHost } from "../support/host.js";
import { until } from "../support/wait.js";
import { hostForTest, isAlive, send, utf8 } from "./helpers.js";

// These apps have only HTTP functions, so nothing ever connects to this.
const storage = connectionStringFor({ blob: 1, queue: 1, table: 1 });
const app = fixture("host-http");

describe("an app with default settings", () => {
  let host: TestHost;
  const call = (path, options?) => send(host.url + path, options);
  const echoed = async (path, options?) => JSON.parse((await call(path, options)).text);

  beforeAll(async () => {
    const args = ["--cors", "https://friend.test"];
    host = await startHost({ app, storage, args, env: { FROM_BOTH: "environment" } });
  });
  afterAll(() => host?.stop());

  test("tries routes in function-name order, with the method as part of the match", async () => {
    expect((await echoed("/api/items/special")).name).toBe("anyItem");
    expect((await echoed("/api/items/special", { method: "POST" })).name).toBe("Zexact");
    expect((await call("/api/items/1", { method: "DELETE" })).status).toBe(404);
  });

  test("fills parameters from a regex constraint and a catch-all", async () => {
    const { params, url } = await echoed("/api/queues/a%20b/c%2Fd?x=1");
    expect(params).toEqual({ area: "queues", rest: "a b/c%2Fd" });
    expect(url).toBe(`${host.url}/api/queues/a%20b/c%2Fd?x=1`);
    expect((await call("/api/queuesx/a")).status).toBe(404);
  });

  test.each([
    ["a%2541", "a%41", "a%41"],
    ["a%252Fb", "a%2Fb", "a%2Fb"],
    ["%41%25%3F%C3%A9", "A%25%3F%C3%A9", "A%?é"],
  ])("decodes %s in a path, and escapes only what is no escape", async (sent, inUrl, rest) => {
    const { params, url } = await echoed(`/api/queues/${sent}`);
    expect([url, params.rest]).toEqual([`${host.url}/api/queues/${inUrl}`, rest]);
  });

  test("reads headers as UTF-8, and fails on text beyond U+00FF", async () => {
    const tagged = (value) => ({ headers: { "x-tag": value } });
    expect((await echoed("/api/echo", tagged(utf8("é")))).headers["x-tag"]).toBe("é");
    expect(await call("/api/echo", tagged(utf8("€")))).toMatchObject({ status: 500, text: "" });
    expect(await call("/api/echo", tagged("\xe9"))).toMatchObject({ status: 400, text: "" });
  });

  test("joins repeated headers and query keys with commas", async () => {
    const seen = await echoed("/api/echo?a=1&a=2&empty=", { headers: { "x-a": ["1", "2"] } });
    expect(seen.query).toEqual({ a: "1,2", empty: "" });
    expect(seen.headers["x-a"]).toBe("1,2");
  });

  test("carries 32 MiB both ways, byte for byte", async () => {
    const body = randomBytes(32 * 1024 * 1024);
    const sha256 = createHash("sha256").update(body).digest("hex");
    expect(await echoed("/api/echo", { method: "POST", body })).toMatchObject({ sha256 });
    expect((await call("/api/mirror", { method: "POST", body })).body.equals(body)).toBe(true);
  });

  test("drops a chunked body and the body of a GET", async () => {
    const headers = { "transfer-encoding": "chunked" };
    expect(await echoed("/api/echo", { method: "POST", headers, body: "abc" })).toMatchObject({
      size: 0,
      headers,
    });
    const get = await echoed("/api/echo", { headers: { "content-length": 3 }, body: "abc" });
    expect(get.size).toBe(0);
  });

  test("refuses an oversized body or URL without reading it", async () => {
    const headers = { "content-length": 100 * 1024 * 1024 + 1 };
    expect((await call("/api/echo", { method: "POST", headers })).status).toBe(413);
    expect((await call(`/api/echo?${"a".repeat(8192)}`)).status).toBe(414);
  });

  test("answers a throw with an empty 500, and logs the reason", async () => {
    expect(await call("/api/throws")).toMatchObject({ status: 500, text: "" });
    await until(() =>
      /error \[throws\]: Failed.*a secret reason\n +at .*app\.js/.test(host.output()),
    );
  });

  test("sends statuses, cookies, the home page and empty replies", async () => {
    const reply = await call("/api/cookie");
    expect([reply.status, reply.headers["set-cookie"]]).toEqual([201, ["a=b; Path=/; HttpOnly"]]);
    expect((await call("/api/nothing")).status).toBe(204);
    expect((await call("/")).headers["content-type"]).toBe("text/html");
  });

  test("runs hooks", async () => {
    expect((await call("/api/hooked")).text).toBe("appStart handler");
  });

  test("leaves out disabled functions and says which it cannot run", async () => {
    expect((await call("/api/off")).status).toBe(404);
    expect(host.output()).toContain("foreign is skipped: this host has no blobTrigger binding");
    expect(host.output()).toMatch(/GET +\/api\/items\/\{id\} +anyItem/);
  });

  test("gives the worker its directory and settings", async () => {
    expect(await echoed("/api/process")).toMatchObject({
      cwd: app,
      env: {
        AzureWebJobsScriptRoot: app,
        AZURE_FUNCTIONS_ENVIRONMENT: "Development",
        AzureWebJobsStorage: storage,
        OTHER_STORAGE: storage,
        FROM_FILE: "file",
        FROM_BOTH: "environment",
      },
    });
  });

  test("prints what a function logs as plain text, and nothing else", async () => {
    const before = host.output().length;
    await call("/api/log", { method: "POST", body: "\x1b[2Jone\rtwo\x9d\n00:00:00 end" });
    await until(() => host.output().endsWith("end\n"));
    expect(host.output().slice(before + 9)).toBe("one\\u000dtwo\\u009d\n         00:00:00 end\n");
  });

  test("refuses other sites' pages and names, and serves its own and those allowed", async () => {
    const status = async (headers) => (await call("/api/echo", { method: "POST", headers })).status;
    expect(await status({ origin: "https://stranger.test" })).toBe(403);
    expect(await status({ host: "stranger.test" })).toBe(403);
    expect(await status({ origin: host.url })).toBe(200);

    const origin = "https://friend.test";
    const headers = { origin, "access-control-request-method": "PUT" };
    expect((await call("/api/echo", { method: "OPTIONS", headers })).headers).toMatchObject({
      "access-control-allow-origin": origin,
      "access-control-allow-methods": "PUT",
    });
    expect(await status({ origin })).toBe(200);
  });

  test("asks for no key", async () => {
    expect((await call("/api/producers")).status).toBe(200);
  });

  test("fails every running invocation when the worker crashes, then restarts it", async () => {
    const { pid } = await echoed("/api/process");
    const bystander = call("/api/hang?tag=bystander");
    await until(() => host.output().includes("hanging bystander"));
    expect((await call("/api/stray")).status).toBe(500);
    expect((await bystander).status).toBe(500);
    expect((await echoed("/api/process")).pid).not.toBe(pid);
    expect(host.output()).toContain("nobody caught this");
  });
});

test("a function's key opens only that function", async () => {
  const args = ["--key", "producers=p", "--key", "host=h", "--key", "_master=m"];
  const host = await hostForTest({ app, storage, args });
  const status = async (name, key?) =>
    (await send(`${host.url}/api/${name}`, { headers: key && { "x-functions-key": key } })).status;
  const printed = /^ +operators +(\w{48})$/m.exec(host.output())![1];

  expect(await status("echo")).toBe(200);
  expect(await status("producers")).toBe(401);
  expect(await status("producers", "p")).toBe(200);
  expect(await status("producers?code=p")).toBe(200);
  expect(await status("operators", "p")).toBe(401);
  expect(await status("operators", printed)).toBe(200);
  expect(await status("operators", "h")).toBe(200);
  expect(await status("root", "h")).toBe(401);
  expect(await status("root", "m")).toBe(200);
});

test("a function that outruns its timeout fails, and then the worker is restarted", async () => {
  const env = { AzureFunctionsJobHost__functionTimeout: "00:00:01" };
  const host = await hostForTest({ app, storage, env });
  const workerPid = async () => JSON.parse((await send(`${host.url}/api/process`)).text).pid;
  const first = await until(workerPid);

  expect((await send(`${host.url}/api/hang`)).status).toBe(500);
  await until(() => !isAlive(first));
  expect(await until(workerPid)).not.toBe(first);
  expect(host.output()).toContain("passed the functionTimeout of 1 s");
});

test.each(["hang", "spin"])("the worker dies with a killed host, in a %s", async (name) => {
  const host = await hostForTest({ app, storage });
  const { pid } = JSON.parse((await send(`${host.url}/api/process`)).text);
  const request = send(`${host.url}/api/${name}`).catch((error) => error.code);
  await until(() => /hanging|spinning/.test(host.output()));
  expect(isAlive(pid)).toBe(true);
  await host.kill();
  await until(() => !isAlive(pid));
  expect(await request).toBe("ECONNRESET");
});

test("stopping runs the terminate hook, and further requests to stop end a hung function", async () => {
  const host = await hostForTest({ app, storage });
  const request = send(`${host.url}/api/hang`);
  await until(() => host.output().includes("hanging"));
  const pressing = setInterval(() => void host.stop(), 100);
  expect(await host.exited.finally(() => clearInterval(pressing))).toBe(0);
  expect((await request).status).toBe(500);

  const calm = await hostForTest({ app, storage });
  await calm.stop();
  expect(calm.output()).toContain("terminating");
});

describe("an app that streams", () => {
  let host: TestHost;
  const call = (path, options?) => send(`${host.url}/api/${path}`, options);
  const seen = async (path, body?, more?) => {
    const options = { method: "POST", headers: { "x-tag": "t", ...more } };
    return JSON.parse(
      (await call(`seen/${path}`, { ...options, body: JSON.stringify(body) })).text,
    );
  };

  beforeAll(async () => void (host = await startHost({ app: fixture("host-stream"), storage })));
  afterAll(() => host?.stop());

  test("gets chunked bodies", async () => {
    const headers = { "transfer-encoding": "chunked", "x-tag": "t" };
    const reply = await call("echo/7", { method: "POST", headers, body: "abc" });
    expect(reply.status).toBe(201);
    expect(JSON.parse(reply.text)).toEqual({ id: "7", tag: "t", text: "abc" });
  });

  test("answers nothing with 204, and a throw with 500", async () => {
    expect((await call("nothing")).status).toBe(204);
    expect((await call("throws")).status).toBe(500);
  });

  test("gets the same path for an escaped slash and for its escape", async () => {
    for (const path of ["a%2Fb", "a%252Fb"]) {
      expect((await seen(path)).path).toBe("/api/seen/a%252Fb");
    }
  });

  test("finds the query and the fields of a body among its parameters", async () => {
    const { params } = await seen("r?q=1&code=key", { field: "f", q: "body", rest: "body" });
    expect(params).toEqual({ field: "f", q: "1", rest: "r" });
  });

  test("loses its headers to a field of that name, unless the body is chunked", async () => {
    const chunked = { "transfer-encoding": "chunked" };
    expect((await seen("r", { headers: { x: "y" } })).headers).toEqual({});
    expect((await seen("r", { Headers: { x: "y" } })).headers).toEqual({ x: "y" });
    expect((await seen("r", { headers: { x: "y" } }, chunked)).headers["x-tag"]).toBe("t");
  });

  test("never answers a header beyond U+00FF, and the host says why", async () => {
    const giveUp = new AbortController();
    const options = { headers: { "x-tag": utf8("€") }, signal: giveUp.signal };
    const outcome = call("seen/r", options).catch((error) => error.name);
    await until(() => /gets no answer.*x-tag/.test(host.output()));
    expect((await call("seen/r", { headers: { "x-tag": "\xe9" } })).status).toBe(400);
    giveUp.abort();
    expect(await outcome).toBe("AbortError");
  });
});
