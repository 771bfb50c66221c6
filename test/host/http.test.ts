import { createHash, randomBytes } from "node:crypto";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { fixture, startHost, type TestHost } from "../support/host.js";
import { until } from "../support/wait.js";
import { commandForTest, hostForTest, isAlive, NO_STORAGE as storage } from "./helpers.js";
import { openHost, send, statusWith, UNFIT, utf8 } from "./helpers.js";

const app = fixture("host-http");
const traceparent = `00-${"1".repeat(32)}-${"2".repeat(16)}-01`;

/** Kills the host while the function of that name runs. */
async function expectWorkerToDieWith(host: TestHost, name: string, line: string) {
  const { pid } = JSON.parse((await send(`${host.url}/api/process`)).text);
  const request = send(`${host.url}/api/${name}`).catch((error) => error.code);
  await until(() => host.output().includes(line));
  expect(isAlive(pid)).toBe(true);
  await host.kill();
  await until(() => !isAlive(pid));
  expect(await request).toBe("ECONNRESET");
}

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

  test.each([
    ["X-Tag: a\x01b", 200],
    ["X-Tag: a\0b", 400],
    ["Content-Length: 1\r\nTransfer-Encoding: chunked", 400],
  ])("answers the header %j with %i", async (line, status) => {
    expect(await statusWith(`${host.url}/api/echo`, line)).toBe(status);
  });

  test("gives no trace context without OpenTelemetry", async () => {
    expect((await echoed("/api/echo", { headers: { traceparent } })).traceParent).toBeFalsy();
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
    const post = await echoed("/api/echo", { method: "POST", headers, body: "abc" });
    expect(post).toMatchObject({ size: 0, headers });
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

  test("leaves no worker behind when it is killed", () =>
    expectWorkerToDieWith(host, "hang?tag=last", "hanging last"));
});

test("a function's key opens only that function; a worker that spins dies with the host", async () => {
  const args = ["--key", "producers=p", "--key", "host=h", "--key", "_master=m"];
  const host = await commandForTest({ app, storage, args });
  const status = async (name, key?) =>
    (await send(`${host.url}/api/${name}`, { headers: key && { "x-functions-key": key } })).status;
  const printed = /^ +operators +(\w{48})$/m.exec(host.output())![1];

  const admitted = [["echo"], ["producers", "p"], ["producers?code=p"], ["root", "m"]];
  admitted.push(["operators", printed], ["operators", "h"]);
  const refused = [["producers"], ["operators", "p"], ["root", "h"]];
  for (const request of admitted) expect(await status(...request), `${request}`).toBe(200);
  for (const request of refused) expect(await status(...request), `${request}`).toBe(401);
  await expectWorkerToDieWith(host, "spin", "spinning");
});

test("with streams, a cookie beyond ASCII times out, and then the worker is restarted", async () => {
  const env = { STREAMS: "on", AzureFunctionsJobHost__functionTimeout: "00:00:01" };
  const host = await hostForTest({ app, env });
  const workerPid = async () => JSON.parse((await send(`${host.url}/api/process`)).text).pid;
  const first = await until(workerPid);

  const statuses = await Promise.all(UNFIT.map((line) => statusWith(`${host.url}/api/echo`, line)));
  expect(statuses).toEqual([500, 500, 500, 500]);
  await until(() => !isAlive(first));
  expect(await until(workerPid)).not.toBe(first);
  expect(host.output().match(/echo.*passed the functionTimeout of 1 s/g)).toHaveLength(4);
  expect(host.output()).toContain("not forwarded, as on Azure. Its header cookie");
});

describe("an app that streams", () => {
  let host: Awaited<ReturnType<typeof openHost>>;
  const call = (path, options?) => send(`${host.url}/api/${path}`, options);
  const post = (path, body, headers) => call(path, { method: "POST", headers, body });
  async function seen(path, body?, more?) {
    const { text } = await post(`queues/${path}`, JSON.stringify(body), { "x-tag": "t", ...more });
    return JSON.parse(text);
  }
  const chunked = { "transfer-encoding": "chunked" };

  beforeAll(async () => {
    const env = { STREAMS: "on", AzureFunctionsJobHost__telemetryMode: "OpenTelemetry" };
    host = await openHost({ app, env });
  });
  afterAll(() => host?.stop());

  test("gets a chunked body, and a POST with no body and no length", async () => {
    expect((await post("mirror", "abc", chunked)).text).toBe("abc");
    expect(await statusWith(`${host.url}/api/cookie`, "X-Tag: t", "POST")).toBe(201);
  });

  test("gets repeated headers joined with a space, and a trace context", async () => {
    expect(await seen("r", {}, { "x-a": ["1", "2"], traceparent })).toMatchObject({
      headers: { "x-a": "1, 2" },
      traceParent: traceparent,
    });
    expect((await call("echo", { headers: { "x-tag": "\xe9" } })).status).toBe(400);
  });

  test("leaves the caller waiting after a throw, or no reply", async () => {
    const giveUp = new AbortController();
    const outcomes = ["nothing", "throws", "hookThrows"].map((name) =>
      call(name, { signal: giveUp.signal }).catch((error) => error.name),
    );
    await until(() => host.output().match(/Failed/g).length === 2);
    await call("echo");
    giveUp.abort();
    expect(await Promise.all(outcomes)).toEqual(Array(3).fill("AbortError"));
  });

  test.each(["a%2Fb", "a%252Fb"])("gets %s in a path as a%%252Fb", async (path) => {
    expect((await seen(path)).url).toBe(`${host.url}/api/queues/a%252Fb`);
  });

  test("finds the query and the fields of a body among its parameters", async () => {
    const { params } = await seen("r?q=1&code=key", { field: "f", q: "body", rest: "body" });
    expect(params).toEqual({ field: "f", q: "1", area: "queues", rest: "r" });
  });

  test("loses its headers to a field of that name, unless the body is chunked", async () => {
    expect((await seen("r", { headers: { x: "y" } })).headers).toEqual({});
    expect((await seen("r", { Headers: { x: "y" } })).headers).toEqual({ x: "y" });
    expect((await seen("r", { headers: { x: "y" } }, chunked)).headers["x-tag"]).toBe("t");
  });
});
