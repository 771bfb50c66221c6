import { mkdtemp, rm, writeFile } from "node:fs/promises";
import os from "node:os";
import { join } from "node:path";
import { CloudEvent, HTTP } from "cloudevents";
import { generate } from "selfsigned";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { FAST_POLLING } from "../support/api.js";
import { root } from "../support/host.js";
import { until } from "../support/wait.js";
import { newSecret, sendAsGitHub, useApp } from "./app.js";
import { startReceiver, verifies } from "./receiver.js";

async function certificate(name) {
  const { cert, private: key } = await generate([{ name: "commonName", value: name }], {
    algorithm: "sha256",
    extensions: [{ name: "subjectAltName", altNames: [{ type: 7, ip: "127.0.0.1" }] }],
  });
  return { cert, key };
}

const trusted = await certificate("trusted");
const directory = await mkdtemp(join(os.tmpdir(), "quayside-webhooks-"));
afterAll(() => rm(directory, { recursive: true }));
const NODE_EXTRA_CA_CERTS = join(directory, "trusted.pem");
await writeFile(NODE_EXTRA_CA_CERTS, trusted.cert);
const app = useApp({ NODE_EXTRA_CA_CERTS });

/** A webhook queue with a receiver of its own. */
async function webhookQueue(respond?, settings?) {
  const { url = (origin) => `${origin}/in`, tls, ...options } = settings ?? {};
  const receiver = await startReceiver(respond, tls);
  onTestFinished(receiver.stop);
  const declaration = { kind: "webhook", url: url(receiver.url), attempts: 1, ...options };
  const declared = (await app.api.post("/manage/queues", declaration)).body;
  const { name } = declared;
  const submit = async (body: unknown = {}, headers?) =>
    (await app.api.post(`/queues/${name}/jobs`, body, headers)).body.id;
  return {
    receiver,
    declaration,
    declared,
    name,
    path: `/manage/queues/${name}`,
    submit,
    /** Sends a job, and gives it as operators see it once it has ended. */
    async run(body?, headers?) {
      const { id } = await app.api.ended(name, await submit(body, headers));
      return app.api.job(name, id);
    },
  };
}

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

test("a CloudEvent is passed on in binary mode", async () => {
  const { receiver, run } = await webhookQueue();
  const event = new CloudEvent({ source: "/s", type: "a.b", subject: "€ 1\r\n", data: { n: 1 } });
  const { body, headers } = HTTP.structured(event);
  await run(body, headers);
  const [delivery] = receiver.deliveries;
  expect(HTTP.toEvent({ ...delivery, body: delivery.body.toString() })).toMatchObject({
    id: event.id,
    type: "a.b",
    subject: "%E2%82%AC%201%0D%0A",
    data: { n: 1 },
  });
});

test("a hook's events are passed on with their types", async () => {
  const { receiver, name } = await webhookQueue();
  await app.api.put(`/manage/topics/github/bindings/${name}`, { patterns: ["#"] });
  const types = ["push", "issues", "pull_request"];
  for (const type of types) {
    const { body } = await sendAsGitHub(app.anonymous, "fan-out", "{}", { "x-github-event": type });
    await app.api.ended(name, body.jobs.find(({ queue }) => queue === name).id);
  }
  expect(receiver.deliveries.map(({ headers }) => headers)).toMatchObject(
    types.map((type) => ({ "x-github-event": type, "quayside-routing-key": type })),
  );
});

test("Retry-After replaces the back-off, and the retry keeps its webhook-id", async () => {
  const { receiver, run } = await webhookQueue(
    (response) => {
      if (receiver.deliveries.length > 1) return response.end();
      response.writeHead(429, { "retry-after": "2" }).end("slow down");
    },
    { attempts: 2, backoffSeconds: 3600 },
  );
  expect(await run()).toMatchObject({
    state: "done",
    errors: [{ message: "The receiver answered 429 Too Many Requests: slow down" }],
  });
  const [first, second] = receiver.deliveries;
  expect(second.at - first.at).toBeGreaterThanOrEqual(2000);
  expect(second.headers["webhook-id"]).toBe(first.headers["webhook-id"]);
});

test("a redirect fails and is not followed", async () => {
  const { receiver, run } = await webhookQueue((response) =>
    response.writeHead(307, { location: "/elsewhere" }).end(),
  );
  expect((await run()).errors[0].message).toContain("Redirects are not followed");
  expect(receiver.deliveries.map(({ url }) => url)).toEqual(["/in"]);
});

test("a receiver that switches protocols fails without waiting for the timeout", async () => {
  const { run } = await webhookQueue((response) =>
    response.writeHead(101, { connection: "upgrade", upgrade: "websocket" }).end(),
  );
  expect((await run()).errors[0].message).toContain("it closed the connection");
});

test("a silent receiver times out, and its connection is closed", async () => {
  let closed = false;
  const { run } = await webhookQueue((response) => response.on("close", () => (closed = true)), {
    timeoutSeconds: 3,
  });
  expect((await run()).errors[0].message).toBe("Timed out after 3 s.");
  await until(() => closed);
});

test.each([
  ["long", "€".repeat(100_000), "€".repeat(1365)],
  ["stalled", "so far", "so far"],
])("a %s reply that never ends is cut short", async (_, written, body) => {
  const { run } = await webhookQueue((response) => response.write(written));
  expect((await run()).result).toEqual({ status: 200, body });
});

test("replies that differ only in ids and times make one group, and each job keeps its own", async () => {
  const reply = (response, { headers }) =>
    response.writeHead(500).end(`No database (${headers["webhook-id"]} at ${Date.now()})`);
  const { run, path } = await webhookQueue(reply, { attempts: 1 });
  for (const { errors } of await Promise.all([run(), run()]))
    expect(errors[0].message).toMatch(/No database \(\w{32} at \d+\)/);
  expect((await app.api.get(`${path}/errors`)).body.groups).toMatchObject([
    { error: "The receiver answered 500 Internal Server Error: No database (# at #)", count: 2 },
  ]);
});

test("410 pauses the queue, and the job waits with its attempts intact", async () => {
  const { receiver, name, path, submit } = await webhookQueue((response) =>
    response.writeHead(410).end(),
  );
  const id = await submit();
  await until(async () => (await app.api.get(path)).body.paused);
  await until(async () => (await app.api.job(name, id)).state === "queued");
  expect(await app.api.job(name, id)).toMatchObject({
    attempt: 1,
    progress: expect.stringContaining("410 Gone"),
  });

  receiver.respond = (response) => response.end();
  await app.api.patch(path, { paused: false });
  expect(await app.api.ended(name, id)).toMatchObject({ state: "done", attempt: 1 });
  expect(receiver.deliveries).toHaveLength(2);
});

test("secrets rotate with an overlap", async () => {
  const { receiver, declaration, declared, path, run } = await webhookQueue();
  const secrets = [declared.secret];
  const accepted = async () => {
    await run();
    return secrets.map((secret) => verifies(secret, receiver.deliveries.at(-1)!));
  };
  expect((await app.api.put(path, declaration)).body.secret).toBeUndefined();
  expect(await accepted()).toEqual([true]);

  secrets.push((await app.api.post(`${path}/rotate-secret`)).body.secret, newSecret());
  expect(await accepted()).toEqual([true, true, false]);
  expect((await app.api.put(path, { ...declaration, secret: secrets[2] })).text).not.toMatch(
    "whsec_",
  );
  expect(await accepted()).toEqual([true, true, true]);

  await app.api.post(`${path}/rotate-secret`, { secret: secrets[2], overlapSeconds: 1 });
  await until(async () => (await accepted()).join() === "false,false,true");
  expect((await app.api.post("/manage/queues/events/rotate-secret")).status).toBe(409);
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
  expect(declared.url).toBe(`http://***@127.0.0.1:${receiver.port}/services/***?code=***`);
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

test.each([
  [{ secret: "hunter2" }, "secret: must be whsec_"],
  [{ url: "ftp://127.0.0.1/" }, "url: must be an http or https URL"],
  [{ url: "http://user:100%@127.0.0.1/" }, "%25"],
])("a declaration with %j is refused", async (change, cause) => {
  const declaration = { kind: "webhook", url: "http://127.0.0.1/", ...change };
  const { status, body } = await app.api.put("/manage/queues/refused", declaration);
  expect([status, body.detail]).toEqual([400, expect.stringContaining(cause)]);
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
  const { api } = await app.azurite.startHost({ app: root, env: FAST_POLLING });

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
