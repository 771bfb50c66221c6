import { CloudEvent, HTTP } from "cloudevents";
import { expect, test } from "vitest";
import { until } from "../support/wait.js";
import { newSecret, sendAsGitHub, useApp } from "./app.js";
import { verifies, webhookQueuesOf } from "./receiver.js";

const app = useApp();
const webhookQueue = webhookQueuesOf(app);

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
    const { body } = await sendAsGitHub(app.api, "fan-out", "{}", { "x-github-event": type });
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

test.each([
  [{ secret: "hunter2" }, "secret: must be whsec_"],
  [{ url: "ftp://127.0.0.1/" }, "url: must be an http or https URL"],
  [{ url: "http://user:100%@127.0.0.1/" }, "%25"],
])("a declaration with %j is refused", async (change, cause) => {
  const declaration = { kind: "webhook", url: "http://127.0.0.1/", ...change };
  const { status, body } = await app.api.put("/manage/queues/refused", declaration);
  expect([status, body.detail]).toEqual([400, expect.stringContaining(cause)]);
});
