import { createHmac, randomUUID } from "node:crypto";
import { gzipSync } from "node:zlib";
import { sign } from "@octokit/webhooks-methods";
import { CloudEvent, HTTP } from "cloudevents";
import { Webhook } from "standardwebhooks";
import { describe, expect, test } from "vitest";
import { apiAt } from "../support/api.js";
import { newSecret, SECRETS, sendAsGitHub, useApp } from "./app.js";

const app = useApp();
/** Posts to a hook over HTTP, with no key. */
const deliver = (hook, body, headers) => apiAt(app.url).post(`/hooks/${hook}`, body, headers);

/** What the handler was given. */
const seen = async ({ queue, id }) => (await app.api.ended(queue, id)).result;

describe("hooks", () => {
  const github = (body, headers?, hook = "github") =>
    sendAsGitHub(apiAt(app.url), hook, body, headers);

  function stripe(body, { age = 0, secret = SECRETS.STRIPE_SECRET } = {}) {
    const t = Math.floor(Date.now() / 1000) - age;
    const v1 = createHmac("sha256", secret).update(`${t}.${body}`).digest("hex");
    return deliver("stripe", body, {
      "content-type": "application/json; charset=utf-8",
      "stripe-signature": `t=${t},v1=${"0".repeat(64)},v1=${v1},v0=ignored`,
    });
  }

  function standard(data, options = {}) {
    const { id = randomUUID(), age = 0, secret = SECRETS.STANDARD_SECRET } = options;
    const { prefix = "webhook", hook = "standard" } = options;
    const body = JSON.stringify(data);
    const at = new Date(Date.now() - age * 1000);
    return deliver(hook, body, {
      "content-type": "application/json",
      [`${prefix}-id`]: id,
      [`${prefix}-timestamp`]: String(Math.floor(at.getTime() / 1000)),
      [`${prefix}-signature`]: `v1,b2xk ${new Webhook(secret).sign(id, at, body)}`,
    });
  }

  test("redeliveries are duplicates, even at once and with another body", async () => {
    const send = (_, n) => github(`{"n":${n}}`, { "x-github-delivery": "d-2" });
    const replies = await Promise.all(Array.from({ length: 8 }, send));
    expect(replies.map(({ status }) => status)).toEqual(Array(8).fill(202));
    expect(new Set(replies.map(({ body }) => body.id)).size).toBe(1);
    expect(replies.filter(({ body }) => !body.duplicate)).toHaveLength(1);
  });

  test("GitHub's form encoding is unwrapped", async () => {
    const data = { title: "a+b & c=d ✓" };
    const form = new URLSearchParams({ payload: JSON.stringify(data) }).toString();
    const reply = await github(form, { "content-type": "application/x-www-form-urlencoded" });
    expect(await seen(reply.body)).toMatchObject({ data, contentType: "application/json" });
  });

  test("a compressed body is verified as it was sent", async () => {
    const body = gzipSync('{"zipped":true}');
    const mac = createHmac("sha256", SECRETS.GITHUB_SECRET).update(body).digest("hex");
    const headers = { "content-encoding": "gzip", "x-hub-signature-256": `sha256=${mac}` };
    const reply = await github(body, headers);
    expect((await seen(reply.body)).data).toEqual({ zipped: true });
  });

  test("a bad, missing or stale signature is a 401, and stores nothing", async () => {
    const body = '{"id":"evt_refused"}';
    const delivery = { "x-github-delivery": "refused" };
    const forged = [await sign("other", body), await sign(SECRETS.GITHUB_SECRET, `${body} `), "Ã©"];
    const replies = await Promise.all([
      ...forged.map((value) => github(body, { ...delivery, "x-hub-signature-256": value })),
      ...["github", "stripe", "standard", "shop"].map((name) => deliver(name, body, delivery)),
      stripe(body, { secret: "whsec_other" }),
      stripe(body, { age: 600 }),
      standard({}, { secret: newSecret() }),
      standard({}, { age: 600 }),
      standard({}, { age: -600 }),
      deliver("shop", body, { "x-shop-token": "guess" }),
    ]);
    for (const { status, body, text } of replies) {
      expect([status, body.code]).toEqual([401, "bad_signature"]);
      expect(text).not.toContain(SECRETS.SHOP_SECRET);
    }
    expect((await github(body, delivery)).body.duplicate).toBe(false);
    expect((await stripe(body)).body.duplicate).toBe(false);
    expect((await github(body, {}, "nobody")).status).toBe(404);
    for (const secret of Object.values(SECRETS)) expect(app.logs.join()).not.toContain(secret);
  });

  test("Stripe's event id is the key", async () => {
    const first = await stripe('{"id":"evt_1","type":"charge.succeeded","pending_webhooks":2}');
    const again = await stripe('{"id":"evt_1","type":"charge.succeeded","pending_webhooks":1}');
    expect(again.body).toEqual({ ...first.body, duplicate: true });
    expect(await seen(first.body)).toMatchObject({ key: "evt_1", routingKey: "charge.succeeded" });
  });

  test.each(["webhook", "svix"])("a topic routes by type, with %s headers", async (prefix) => {
    const { body } = await standard({ type: "order.paid" }, { prefix });
    expect(body.jobs.map(({ queue }) => queue)).toEqual(["audit", "events"]);
    const { headers } = await seen(body.jobs[0]);
    expect(Object.keys(headers)).toEqual(["webhook-id", "webhook-timestamp", "quayside-hook"]);
    const unmatched = await standard({ type: "user.created" }, { prefix });
    expect([unmatched.status, unmatched.body]).toEqual([202, { jobs: [] }]);
  });

  test("senders that use the same id get a job each, once", async () => {
    const round = async () => [
      (await app.api.post("/queues/events/jobs?key=1001", {})).body,
      (await github("{}", { "x-github-delivery": "1001" })).body,
      (await stripe('{"id":"1001"}')).body,
      ...(await standard({ type: "order.paid" }, { id: "1001" })).body.jobs,
    ];
    const first = await round();
    expect(first.map(({ duplicate }) => duplicate)).toEqual(Array(5).fill(false));
    expect(await round()).toMatchObject(first.map(({ id }) => ({ id, duplicate: true })));
  });

  test.each(['{"amount":"ten"}', "{ not json"])("signed %s is a dead letter", async (body) => {
    const reply = await github(body, {}, "orders");
    expect(reply.status).toBe(202);
    const job = await app.api.job("orders", reply.body.id);
    expect(job).toMatchObject({ state: "dead", reason: "invalid" });
  });

  test("a function names the event, and cannot pass on credentials", async () => {
    const reply = await deliver("shop", "paid", {
      "x-shop-token": SECRETS.SHOP_SECRET,
      "x-shop-delivery": "s".repeat(2000),
      "x-shop-topic": "orders/paid",
      "x-shop-hmac-sha256": "hidden",
      "x-functions-key": "hidden",
      authorization: "hidden",
    });
    const job = await seen(reply.body);
    expect(job).toMatchObject({ data: "paid", headers: { "x-shop-topic": "orders/paid" } });
    expect(JSON.stringify(job)).not.toMatch(new RegExp(`hidden|${SECRETS.SHOP_SECRET}`));
  });

  describe("while a secret is rotated", () => {
    const shop = (secret, headers = {}) =>
      deliver("shop", "paid", { "x-shop-token": secret, ...headers });

    const signedBy = async (key) => github("{}", { "x-hub-signature-256": await sign(key, "{}") });

    test.each([
      ["GitHub", "GITHUB", signedBy],
      ["Stripe", "STRIPE", (secret) => stripe("{}", { secret })],
      ["Standard Webhooks", "STANDARD", (secret) => standard({}, { secret })],
      ["a function that returns false", "SHOP", shop],
      ["a function that throws", "STANDARD", (secret) => standard({}, { secret, hook: "library" })],
    ])("%s takes the old one and the new one, and no other", async (_, name, send) => {
      const secrets = [SECRETS[`${name}_SECRET`], SECRETS[`${name}_SECRET_NEXT`], newSecret()];
      const replies = await Promise.all(secrets.map((secret) => send(secret)));
      expect(replies.map(({ status }) => status)).toEqual([202, 202, 401]);
    });

    test.each(["", " ", "undefined"])(
      "a setting that holds nothing is not the secret %j",
      async (secret) => {
        // The senders' libraries refuse to sign with an empty key.
        const mac = (text, encoding) => createHmac("sha256", secret).update(text).digest(encoding);
        const now = Math.floor(Date.now() / 1000);
        const replies = await Promise.all([
          github("{}", { "x-hub-signature-256": `sha256=${mac("{}", "hex")}` }),
          stripe("{}", { secret }),
          deliver("standard", "{}", {
            "webhook-id": "empty",
            "webhook-timestamp": String(now),
            "webhook-signature": `v1,${mac(`empty.${now}.{}`, "base64")}`,
          }),
          shop(secret),
        ]);
        expect(replies.map(({ body }) => body.code)).toEqual(Array(4).fill("bad_signature"));
      },
    );

    test("a stale request is told so, whichever secret signed it", async () => {
      for (const secret of [SECRETS.STRIPE_SECRET, SECRETS.STRIPE_SECRET_NEXT]) {
        expect((await stripe("{}", { secret, age: 600 })).body.detail).toContain("timestamp");
      }
    });

    test("neither secret is stored as a header", async () => {
      const { SHOP_SECRET: old, SHOP_SECRET_NEXT: next } = SECRETS;
      const reply = await shop(next, { "x-shop-old": old, "x-shop-new": next, "x-shop-id": "7" });
      const names = Object.keys((await seen(reply.body)).headers);
      expect(names.filter((name) => name.startsWith("x-shop-"))).toEqual(["x-shop-id"]);
    });
  });
});

describe("CloudEvents", () => {
  const event = (fields = {}) =>
    new CloudEvent({ source: "/shop", type: "order.paid", data: { amount: 1 }, ...fields });
  const send = (path, { body, headers }) => app.api.post(path, body, headers);
  const batch = (events, headers = {}) => ({
    body: JSON.stringify(events),
    headers: { "content-type": "application/cloudevents-batch+json", ...headers },
  });
  const FROM_GRID = { "aeg-event-type": "Notification" };

  test.each(["binary", "structured"])("%s mode gives the data and attributes", async (mode) => {
    const sent = event({ subject: "100% paid", tenant: "north" });
    const reply = await send("/queues/orders/jobs", HTTP[mode](sent));
    expect(reply.status).toBe(202);
    expect(await seen(reply.body)).toMatchObject({
      key: `/shop ${sent.id}`,
      data: { amount: 1 },
      routingKey: "order.paid",
      headers: {
        "ce-id": sent.id,
        "ce-source": "/shop",
        "ce-specversion": "1.0",
        "ce-time": sent.time,
        "ce-subject": "100% paid",
        "ce-tenant": "north",
      },
    });
  });

  test.each([
    ["text", { data: "Größe", datacontenttype: "text/plain" }, "Größe"],
    ["bytes", { data: Uint8Array.of(0, 255), datacontenttype: "image/png" }, { bytes: [0, 255] }],
    ["no data", { data: undefined }, null],
  ])("%s comes through both modes alike", async (_, fields, data) => {
    for (const mode of [HTTP.binary, HTTP.structured]) {
      const reply = await send("/queues/events/jobs", mode(event(fields)));
      expect((await seen(reply.body)).data).toEqual(data);
    }
  });

  test("source and id make the key, in every mode", async () => {
    const sent = event();
    const { id } = (await send("/queues/events/jobs", HTTP.binary(sent))).body;
    const again = await send("/queues/events/jobs", HTTP.structured(sent));
    expect(again.body).toMatchObject({ id, duplicate: true });
    const others = [sent, sent.cloneWith({ source: "/other" })];
    const { body } = await send("/queues/events/jobs", batch(others));
    expect(body).toMatchObject({ accepted: 1, duplicates: 1, jobs: [{ id }, {}] });
  });

  test("data keeps its exact text, and headers are unescaped", async () => {
    const data = '{"n": 9007199254740993, "x": 1.10}';
    const body = `{"specversion":"1.0","id":"big","source":"/s","type":"t","data":${data}}`;
    const headers = { "content-type": "Application/CloudEvents+JSON" };
    const { id } = (await send("/queues/events/jobs", { body, headers })).body;
    expect((await app.payloadOf("events", id)).text).toBe(data);

    const message = HTTP.binary(event({ subject: '"Euro%20%E2%82%AC %2541"' }));
    const job = await seen((await send("/queues/events/jobs", message)).body);
    expect(job.headers["ce-subject"]).toBe("Euro € %41");
  });

  test.each([
    [{ id: undefined }, "lacks its id"],
    [{ specversion: "0.3" }, "specversion"],
    [{ data_base64: "AA==" }, "not both"],
    [{ data: undefined, data_base64: "not base64!" }, "not base64"],
    [{ type: "t".repeat(256) }, "type: may have 255 bytes"],
  ])("%j is refused with its cause", async (change, cause) => {
    const body = JSON.stringify({ ...event().toJSON(), ...change });
    const reply = await send("/queues/events/jobs", { ...HTTP.structured(event()), body });
    expect([reply.status, reply.body.detail]).toEqual([400, expect.stringContaining(cause)]);
  });

  test("a topic routes by type, unless a routing key is given", async () => {
    const queuesOf = ({ body }) => body.jobs.map(({ queue }) => queue);
    expect(queuesOf(await send("/topics/shop", HTTP.binary(event())))).toEqual(["audit", "events"]);
    const rerouted = await send("/topics/shop?routingKey=order", HTTP.structured(event()));
    expect(queuesOf(rerouted)).toEqual(["audit"]);

    const events = batch([event({ type: "order.paid.late" }), event({ type: "user.created" })]);
    expect((await send("/topics/shop", events)).body.code).toBe("unroutable");
    const lenient = await send("/topics/shop?mandatory=false", events);
    expect(lenient.body.jobs).toMatchObject([{ queue: "audit", duplicate: true }]);
  });

  test("a batch succeeds only when every event is stored", async () => {
    const queue = await app.pullQueue({ maxLength: 1 });
    const events = batch([{ id: "faulty" }, event(), event()]);
    const full = await send(`/queues/${queue}/jobs`, events);
    expect([full.status, full.body.detail]).toEqual([429, expect.stringContaining("2 of 3")]);
    const itemised = await send(`/queues/${queue}/batch`, events);
    expect([itemised.status, itemised.body.duplicates]).toEqual([207, 1]);
    expect((await send(`/queues/${queue}/jobs`, batch([]))).status).toBe(202);
  });

  test("an event that fails the schema is refused, but kept when from Event Grid", async () => {
    const events = [event({ data: { amount: "ten" } })];
    expect((await send("/queues/orders/jobs", batch(events))).status).toBe(422);
    const reply = await send("/queues/orders/jobs", batch(events, FROM_GRID));
    expect(reply.status).toBe(202);
    expect((await app.api.job("orders", reply.body.jobs[0].id)).reason).toBe("invalid");
  });

  test("Event Grid's own schema is read as CloudEvents, and a custom one is kept", async () => {
    const own = { id: "g-1", topic: "/accounts/a", eventType: "Blob.Created", data: { size: 3 } };
    const { body } = await app.api.post("/queues/events/jobs", [own, { custom: 1 }], FROM_GRID);
    const jobs = await Promise.all(body.jobs.map(({ id }) => seen({ queue: "events", id })));
    expect(jobs).toMatchObject([
      { key: "/accounts/a g-1", data: { size: 3 }, headers: { "ce-type": "Blob.Created" } },
      { data: { custom: 1 } },
    ]);
  });

  const validate = (path) =>
    app.api.post(path, [{ id: "v", data: { validationCode: "c-7" } }], {
      "aeg-event-type": "SubscriptionValidation",
    });
  const ask = (path) =>
    app.api.call("OPTIONS", path, undefined, {
      "webhook-request-origin": "eventgrid.azure.net",
      "webhook-request-rate": "120",
    });

  test("both handshakes are answered, and store nothing", async () => {
    const queue = await app.pullQueue();
    for (const path of [`/queues/${queue}/jobs`, `/queues/${queue}/batch`, "/topics/shop"]) {
      const validation = await validate(path);
      expect([validation.status, validation.body]).toEqual([200, { validationResponse: "c-7" }]);
      const consent = await ask(path);
      expect(consent.status).toBe(200);
      expect(Object.fromEntries(consent.headers)).toMatchObject({
        "webhook-allowed-origin": "eventgrid.azure.net",
        "webhook-allowed-rate": "*",
        allow: expect.stringContaining("POST"),
      });
    }
    expect((await app.api.counts(queue)).queued).toBe(0);
  });

  test.each(["/queues/nowhere/jobs", "/topics/nowhere"])("%s gives no consent", async (path) => {
    expect([(await validate(path)).status, (await ask(path)).status]).toEqual([404, 404]);
  });
});
