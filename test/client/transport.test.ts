import fc from "fast-check";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { createClient } from "../../shared/client/index.js";
import { parseJson, stringifyJson } from "../../shared/base/bigint-json.js";
import { listen } from "../support/listen.js";

/** Stands for what sits in front of an app: a gateway, or the host itself. */
async function gateway(answer) {
  const requests = [];
  const url = await listen((request, response) => {
    answer(response, requests.push({ url: request.url, at: performance.now() }));
  });
  return { url, requests };
}

describe("in other runtimes", () => {
  const url = "http://127.0.0.1";
  const refuse = function () {
    throw new Error("It is not implemented.");
  };

  /** What `fetch` is given for a send of 40 kB, once these globals are replaced. */
  async function sentWith(globals) {
    for (const [name, value] of Object.entries(globals)) vi.stubGlobal(name, value);
    onTestFinished(() => void vi.unstubAllGlobals());
    const fetch = vi.fn<typeof globalThis.fetch>(async () => new Response("{}"));
    await createClient({ url, fetch }).send("orders", "x".repeat(40_000));
    return fetch.mock.calls[0][1];
  }

  it("a request passes a framework's cache, unless the runtime refuses that option", async () => {
    expect(await sentWith({})).toHaveProperty("cache", "no-store");
    expect(await sentWith({ Request: refuse })).not.toHaveProperty("cache");
  });

  it("the throw with which Next.js leaves a page to run time is not retried", async () => {
    const signal = Object.assign(new Error("dynamic"), { digest: "DYNAMIC_SERVER_USAGE" });
    const client = createClient({ url, fetch: () => Promise.reject(signal) });
    await expect(client.get("orders", "a")).rejects.toBe(signal);
  });

  it.each([undefined, refuse])("a body goes whole if CompressionStream is %s", async (value) => {
    const { body, headers } = await sentWith({ CompressionStream: value });
    expect([body.length, headers.get("content-encoding")]).toEqual([40_002, null]);
  });
});

describe("requests", () => {
  it("retry a gateway's errors, after the time that it asks for", async () => {
    const { url, requests } = await gateway((response, n) => {
      if (n === 1) response.writeHead(429, { "retry-after": "1" }).end();
      else if (n === 2) response.writeHead(502).end("<html>");
      else response.end('{"id":"a"}');
    });
    expect(await createClient({ url }).get("orders", "a")).toEqual({ id: "a" });
    expect(requests[1].at - requests[0].at).toBeGreaterThan(990);
  });

  it("give up with the key that makes a later try safe", async () => {
    const { url } = await gateway(() => {});
    const client = createClient({ url, retrySeconds: 0.2, requestTimeoutSeconds: 0.05 });
    await expect(client.send("orders", 1)).rejects.toMatchObject({
      code: "request_timeout",
      key: expect.stringMatching(/^[0-9a-f]{32}$/),
    });
  });

  it.each([
    ["in flight", () => {}],
    ["between tries", (response) => response.writeHead(503, { "retry-after": "20" }).end()],
  ])("stop at an abort %s", async (_, answer) => {
    const controller = new AbortController();
    const reason = new Error("enough");
    const { url, requests } = await gateway((response) => {
      answer(response);
      setTimeout(() => controller.abort(reason), 50);
    });
    const { signal } = controller;
    await expect(createClient({ url }).wait("orders", "a", { signal })).rejects.toBe(reason);
    expect(requests).toHaveLength(1);
  });

  it("follow no redirect, and take no page for a reply", async () => {
    const { url, requests } = await gateway((response, n) =>
      n === 1 ? response.writeHead(307, { location: "/login" }).end() : response.end("<html>"),
    );
    const client = createClient({ url, key: "secret" });
    await expect(client.send("orders", 1)).rejects.toMatchObject({ code: "unexpected_reply" });
    await expect(client.send("orders", 1)).rejects.toMatchObject({ code: "unexpected_reply" });
    expect(requests.map((request) => request.url)).not.toContain("/login");
  });

  it("keep names inside their own segment, under one /api", async () => {
    const { url, requests } = await gateway((response) => response.end("{}"));
    const client = createClient({ url: `${url}/api/`, routePrefix: "/jobs/" });
    await client.get("a/b", "c?d");
    await expect(client.cancel("orders", "..")).rejects.toThrow("not a valid name or id");
    expect(requests.map((request) => request.url)).toEqual(["/api/jobs/queues/a%2Fb/jobs/c%3Fd"]);
  });

  it.each([
    ["", "/queues/orders/jobs/a"],
    ["v1", "/v1/queues/orders/jobs/a"],
  ])("reach an app whose host has the prefix %j", async (hostPrefix, path) => {
    const { url, requests } = await gateway((response) => response.end("{}"));
    await createClient({ url, hostPrefix }).get("orders", "a");
    expect(requests[0].url).toBe(path);
  });

  it.each([
    { url: "http://127.0.0.1/?code=secret" },
    { url: "localhost:7071/secret" },
    { url: "http://127.0.0.1", key: "secret\nsecret" },
  ])("refuse %j without repeating the secret", (options) => {
    expect(() => createClient(options)).toThrow(/^(?!.*secret)The (URL|key)/s);
  });
});

it("JSON keeps big integers, and leaves all else as JSON.parse has it", () => {
  const big = fc.bigInt({ min: 2n ** 53n, max: 10n ** 30n });
  const digits = fc.string({ unit: fc.constantFrom('"', "\\", "12345678901234567890") });
  const plain = fc.jsonValue().filter((value) => !/\d{16}/.test(JSON.stringify(value)));
  fc.assert(
    fc.property(big, digits, plain, (n, text, other) => {
      const value = [text, n, -n, 0.1234567890123456, JSON.parse(JSON.stringify(other))];
      expect(parseJson(stringifyJson(value))).toEqual(value);
    }),
    { seed: 1 },
  );
});
