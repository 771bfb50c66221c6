/** What webhooks need a real host for: keys, bytes, certificates, settings and the log. */
import { afterAll, beforeAll, expect, test } from "vitest";
import { openHost } from "../host/helpers.js";
import { apiAt, FAST_POLLING } from "../support/api.js";
import { tempFolder } from "../support/folder.js";
import { fixture, root } from "../support/host.js";
import { certificate } from "../support/listen.js";
import { useAzurite } from "../support/use-azurite.js";
import { KEY, newSecret, SECRETS, sendAsGitHub, SETTINGS } from "./app.js";
import { verifies, webhookQueuesOf } from "./receiver.js";

const trusted = await certificate("trusted");
const NODE_EXTRA_CA_CERTS = tempFolder(afterAll).write("trusted.pem", trusted.cert);
const azurite = useAzurite();
/** Its `api` sends the key, and that of its `host` does not. */
const app = {};
const webhookQueue = webhookQueuesOf(app);

beforeAll(async () => {
  const env = { ...FAST_POLLING, ...SETTINGS, NODE_EXTRA_CA_CERTS };
  app.host = await azurite.startHost({
    app: fixture("webhooks"),
    env,
    args: ["--key", `host=${KEY}`],
  });
  app.api = apiAt(app.host.url, { "x-functions-key": KEY });
});

test("a GitHub delivery needs no key, and keeps its bytes and event headers only", async () => {
  const body = '{ "zen":  "Größe ✓" }\n';
  const headers = { "x-github-delivery": "d-1", authorization: "Bearer abc", cookie: "a=b" };
  const reply = await sendAsGitHub(app.host.api, "github", body, headers);
  expect(reply.status).toBe(202);
  expect((await app.api.ended("events", reply.body.id)).result).toEqual({
    key: "d-1",
    data: { zen: "Größe ✓" },
    contentType: "application/json",
    routingKey: "push",
    headers: { "x-github-delivery": "d-1", "x-github-event": "push", "quayside-hook": "github" },
  });
  const payload = await app.api.get(`/manage/queues/events/jobs/${reply.body.id}/payload`);
  expect(payload.text).toBe(body);
  expect((await app.host.api.post("/queues/events/jobs", {})).status).toBe(401);
});

test("a check that throws its secret leaves it out of the log", async () => {
  expect((await app.host.api.post("/hooks/shop", "paid")).body.code).toBe("bad_signature");
  for (const secret of Object.values(SECRETS)) expect(app.host.output()).not.toContain(secret);
});

test("a hook with no secret stops start-up", async () => {
  const env = { ...SECRETS, STRIPE_SECRET: undefined, STRIPE_SECRET_NEXT: undefined };
  await expect(openHost({ app: fixture("webhooks"), env })).rejects.toThrow(
    'The hook "stripe" needs the setting STRIPE_SECRET',
  );
});

test("the exact bytes arrive signed, and the reply is the result", async () => {
  const { receiver, declared, run } = await webhookQueue();
  const bytes = Buffer.from(Array.from({ length: 100_000 }, (_, i) => i % 256));
  const job = await run(bytes, { "content-type": "image/png" });
  expect(job).toMatchObject({ state: "done", result: { status: 200, body: "thanks" } });
  const [delivery] = receiver.deliveries;
  expect(delivery.body.equals(bytes)).toBe(true);
  expect(delivery.headers).toMatchObject({
    "content-type": "image/png",
    "content-length": "100000",
  });
  expect(verifies(declared.secret, delivery)).toBe(true);
  expect(verifies(newSecret(), delivery)).toBe(false);
  expect(declared.timeoutSeconds).toBe(30);
});

test("HTTPS needs a trusted certificate", async () => {
  const good = await webhookQueue(undefined, { tls: trusted });
  expect((await good.run()).state).toBe("done");
  const bad = await webhookQueue(undefined, { tls: await certificate("unknown") });
  expect((await bad.run()).errors[0].message).toContain("its certificate is not trusted");
  expect(bad.receiver.deliveries).toEqual([]);
});

test("credentials reach the receiver and nobody else", async () => {
  const tokens = ["pass:word", "Xy7pathTokenOfTheChat", "query-token"];
  const target = `/services/${tokens[1]}?code=${tokens[2]}`;
  const basic = `Basic ${btoa(`user:${tokens[0]}`)}`;
  const { receiver, declaration, declared, path, run } = await webhookQueue(
    (response, { url, headers }) =>
      response.writeHead(404).end(`Cannot POST ${url} as ${headers.authorization}`),
    { url: (origin) => origin.replace("//", "//user:pass%3Aword@") + target },
  );
  expect(declared.url).toBe(`${receiver.url.replace("//", "//***@")}/services/***?code=***`);
  // Sending back the settings as they are shown keeps the real URL.
  expect((await app.api.put(path, { ...declaration, url: declared.url })).status).toBe(200);
  const edited = await app.api.put(path, { ...declaration, url: `${declared.url}&more` });
  expect(edited.body.detail).toContain("Give it in full");

  const job = await run();
  expect(receiver.deliveries).toMatchObject([{ url: target, headers: { authorization: basic } }]);
  const shown = [
    JSON.stringify(job),
    (await app.api.get("/manage/queues")).text,
    app.host.output(),
  ];
  for (const secret of [...tokens, "pass%3Aword", basic, declared.secret]) {
    expect(shown.join()).not.toContain(secret);
  }
});

// It replaces the host, so it comes last.
test("by default a private address is refused when declared and when called", async () => {
  const named = { url: (origin) => origin.replace("127.0.0.1", "localhost") };
  const queues = [
    await webhookQueue(),
    await webhookQueue(undefined, named),
    await webhookQueue(undefined, { ...named, tls: trusted }),
  ];
  await app.host.kill();
  const { api } = await azurite.startHost({ app: root, env: FAST_POLLING }, openHost);

  for (const { receiver, declaration, name } of queues) {
    const { status, body } = await api.post("/manage/queues", declaration);
    expect([status, body.detail]).toEqual([400, expect.stringContaining("ALLOW_PRIVATE")]);
    const job = await api.ended(name, (await api.post(`/queues/${name}/jobs`, {})).body.id);
    expect(job.errors[0].message).toMatch(/^The receiver's host is a private.*ALLOW_PRIVATE/);
    expect(receiver.deliveries).toEqual([]);
  }
  // This app has no hooks, so the path is left to the host, whose 404 is no problem document.
  const unclaimed = await api.post("/hooks/github", {});
  expect([unclaimed.status, unclaimed.text.includes("not_found")]).toEqual([404, false]);
});
