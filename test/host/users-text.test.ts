import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { apiAt, newNamespace, type Api } from "../support/api.js";
import { fixture, startHost, type TestHost } from "../support/host.js";
import { send, utf8 } from "./helpers.js";
import { useAzurite } from "../support/use-azurite.js";

const azurite = useAzurite();

describe.each(["off", "on"])("with HTTP streams %s", (STREAMS) => {
  let host: TestHost;
  let api: Api;
  beforeAll(async () => {
    const env = { STREAMS, NAMESPACE: newNamespace(), HOOK_SECRET: "a secret" };
    host = await startHost({ app: fixture("host-routes"), storage: azurite.connectionString, env });
    api = apiAt(host.url);
  });
  afterAll(() => host?.stop());

  /** Declares a pull queue in which the first group has one job, the second two, and so on. */
  async function fill(queue, groups) {
    await api.put(`/manage/queues/${queue}`, { kind: "pull" });
    const items = groups.flatMap((group, i) => Array(i + 1).fill({ data: i, group }));
    expect((await api.post(`/queues/${queue}/batch`, items)).status).toBe(202);
  }
  const counted = async (path) => {
    const { body } = await api.get(path);
    return body.counts ? [body.group, body.counts.queued] : body.detail;
  };

  const NAMES = ["aA", "a%41", "a b", "a%20b", "a+b", "100%", "%2e", "%FF", "März?#&", "日本\\"];

  test("a group is counted by its name, whatever that is", async () => {
    const names = [...NAMES, "a/b", "a%2Fb", "a/b%2Fc", "/", ".."];
    await fill("named", names);
    for (const root of ["", "/manage"]) {
      for (const [i, name] of names.entries()) {
        const query = new URLSearchParams({ name });
        expect(await counted(`${root}/queues/named/groups?${query}`)).toEqual([name, i + 1]);
      }
      expect(await counted(`${root}/queues/named/groups`)).toMatch(/^name: /);
    }
  });

  test("a group in a path is that group, or is refused if the host leaves a doubt", async () => {
    const names = [...NAMES, "a/b", "2031/03/09"];
    await fill("paths", [...names, "c%2Fd", "e%2ff", "g/h%2Fi"]);
    const byPath = (name) => counted(`/queues/paths/groups/${encodeURIComponent(name)}`);
    for (const [i, name] of names.entries()) expect(await byPath(name)).toEqual([name, i + 1]);
    expect(await byPath("no/jobs")).toEqual(["no/jobs", 0]);
    for (const name of ["c/d", "c%2Fd", "e%2ff", "g/h%2Fi"]) {
      expect(await byPath(name)).toContain("Use groups?name=");
    }
  });

  test("an escape in a queue's name is not decoded twice", async () => {
    expect((await api.post("/queues/%2565cho/jobs", {})).body.detail).toContain('"%65cho"');
  });

  // With streams, the host never answers a request that has a header beyond U+00FF.
  const texts = STREAMS === "on" ? ["März"] : ["März", "日本 5 €"];

  test.each(texts)("the header %s stays that text, or is refused by name", async (text) => {
    const post = async (path, headers) => {
      const options = { method: "POST", headers, body: Buffer.from("hello") };
      return JSON.parse((await send(`${host.url}/api${path}`, options)).text);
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
});
