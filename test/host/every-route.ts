/** A tour of every route, whose replies must be the same with HTTP streams on and off. */
import { gzipSync } from "node:zlib";
import { sign } from "@octokit/webhooks-methods";
import { expect } from "vitest";

export const HOOK_SECRET = "a secret";

/** With streams, the host puts these top-level fields in one map with the headers and the route. */
export const PAYLOADS = [
  { plain: true },
  { headers: { x: "y" } },
  { Headers: { "content-type": "text/plain", "idempotency-key": "other", "ce-id": "1" } },
  { Headers: { Subject: "Grüße, 5 €", "Reply To": "a\nb" } },
  { Headers: '{"content-encoding":"gzip"}' },
  { HEADERS: "none", Query: { delay: 60 }, query: "select 1", params: { queue: "echo" } },
  { area: "manage", Rest: "queues/echo/jobs", queue: "echo", id: "7", name: "n", code: "c" },
];
const QUERY = "headers=none&Query=1&area=manage&rest=queues&queue=echo";

/** Sends that payload twice by each way in, and reads it back. `call` takes the status that must come. */
export async function sendEveryWay(call, n: number) {
  const payload = PAYLOADS[n];
  const text = JSON.stringify(payload);
  const json = { "content-type": "application/json" };
  const keyed = (how) => ({ ...json, "idempotency-key": `${how}-${n}` });
  const event = (how) => ({ specversion: "1.0", source: "/s", type: "t", id: `${how}-${n}` });
  const attributes = Object.entries(event("binary")).map(([name, v]) => [`ce-${name}`, v]);
  const github = {
    "x-github-delivery": `github-${n}`,
    "x-hub-signature-256": await sign(HOOK_SECRET, text),
  };
  const lines = { ...keyed("lines"), "content-type": "application/x-ndjson" };
  const ways = [
    ["/queues/inbox/jobs?group=g", text, keyed("plain")],
    ["/queues/inbox/jobs", gzipSync(text), { ...keyed("gzip"), "content-encoding": "gzip" }],
    ["/queues/inbox/jobs", text, { ...json, ...Object.fromEntries(attributes) }],
    [
      "/queues/inbox/jobs",
      `{"data":${text},"headers":"kept",${JSON.stringify(event("structured")).slice(1)}`,
      { "content-type": "application/cloudevents+json" },
    ],
    ["/queues/inbox/batch", `{"data":${text}}`, lines],
    ["/manage/queues/inbox/jobs", text, keyed("manage")],
    ["/topics/news", text, keyed("topic")],
    ["/hooks/github", text, { ...json, ...github }],
    [`/hooks/shop?${QUERY}`, text, { ...json, "x-token": HOOK_SECRET, "x-id": `shop-${n}` }],
  ];
  for (const [path, body, headers] of ways) {
    const submit = async () => {
      const reply = (await call(202, `POST ${path}`, body, headers)).body;
      return reply.jobs?.[0] ?? reply;
    };
    const { id } = await submit();
    expect(await submit(), `${path} ${text}`).toMatchObject({ id, duplicate: true });
    const stored = await call(200, `GET /manage/queues/inbox/jobs/${id}/payload`);
    expect([stored.headers.get("content-type"), stored.text]).toEqual(["application/json", text]);
  }
  const ran = await call(200, "POST /queues/echo/jobs", payload, { prefer: "wait=60" });
  expect(ran.body.result).toEqual(payload);
}

/** Calls each route as a user would. */
async function useEveryRoute(call, routes: string[]) {
  for (const queue of ["inbox", "work", "spare"]) {
    await call(201, `PUT /manage/queues/${queue}`, { kind: "pull" });
  }
  await call(201, "PUT /manage/topics/news/bindings/inbox", { patterns: ["#"] });

  await sendEveryWay(call, 0);

  for (const path of ["/queues/inbox/jobs", "/queues/inbox/batch", "/topics/news"]) {
    const origin = { "webhook-request-origin": "grid.example" };
    const consent = await call(200, `OPTIONS ${path}?${QUERY}`, undefined, origin);
    expect(consent.headers.get("webhook-allowed-origin")).toBe("grid.example");
    const validation = { "aeg-event-type": "SubscriptionValidation" };
    await call(200, `POST ${path}`, [{ data: { validationCode: "c" } }], validation);
  }
  // This one is refused before its body is read.
  await call(404, "POST /queues/nowhere/jobs", Buffer.alloc(4_000_000));

  const { id } = (await call(202, "POST /queues/work/jobs?key=k", { headers: {} })).body;
  const receive = async () => {
    const reply = await call(200, "POST /consume/work/receive", { waitSeconds: 20 });
    return { receipt: reply.body.jobs[0].receipt };
  };
  const fail = async () =>
    call(200, "POST /consume/work/fail", { ...(await receive()), error: "no", permanent: true });
  await call(200, "GET /consume/work/peek");
  const held = await receive();
  await call(200, "POST /consume/work/touch", held);
  await call(200, "POST /consume/work/requeue", { ...held, delaySeconds: 0 });
  await fail();
  await call(200, "GET /manage/queues/work/errors?search=no");
  await call(200, `PUT /manage/queues/work/jobs/${id}/payload`, PAYLOADS[2]);
  await call(200, `GET /manage/queues/work/jobs/${id}/redrive-plan`);
  await call(200, "POST /manage/queues/work/redrive", { ids: [id] });
  await call(200, "POST /consume/work/finish", { ...(await receive()), result: PAYLOADS[3] });
  await call(200, `GET /queues/work/jobs/${id}?${QUERY}`);
  await call(200, `GET /manage/queues/work/jobs/${id}?${QUERY}`);
  await call(200, "GET /manage/queues/work/jobs?state=done");

  const doomed = (await call(202, "POST /queues/work/jobs?key=doomed", {})).body;
  await fail();
  await call(200, "POST /manage/queues/work/discard", { ids: [doomed.id] });
  const unwanted = (await call(202, "POST /queues/work/jobs?key=unwanted", {})).body;
  await call(200, `DELETE /queues/work/jobs/${unwanted.id}`);
  await call(200, "GET /manage/jobs?find=unwanted");
  await call(200, "POST /manage/queues/work/retry", { ids: [unwanted.id] });
  await call(200, "POST /manage/queues/work/erase", { ids: [unwanted.id] });
  await call(200, "POST /manage/queues/inbox/cancel", { group: "g" });
  for (const root of ["", "/manage"]) {
    await call(200, `GET ${root}/queues/inbox/groups?name=g`);
    await call(200, `GET ${root}/queues/inbox/groups/g?${QUERY}`);
  }

  for (const path of ["queues", "queues/inbox", "topics", "metrics"]) {
    await call(200, `GET /manage/${path}?${QUERY}`);
  }
  await call(200, "GET /manage/schedules");
  await call(200, "GET /manage/queues/spare/activity");
  await call(200, "GET /manage/queues/inbox/tenants");
  for (const path of ["schedules/daily", "schedules?name=daily"]) {
    await call(201, `PUT /manage/${path}`, { queue: "echo", cron: "0 0 29 2 *" });
    await call(200, `PATCH /manage/${path}`, { paused: true });
    await call(202, `POST /manage/${path.replace(/\?|$/, "/run$&")}`);
    await call(200, `DELETE /manage/${path}`);
  }
  const later = (await call(202, "POST /queues/echo/jobs?key=later&delay=3600", {})).body;
  await call(202, `POST /queues/echo/jobs/${later.id}/events/a`, PAYLOADS[3]);
  await call(202, `POST /manage/queues/echo/jobs/${later.id}/events/b`);
  await call(202, "POST /queues/echo/jobs/by-key/events/c?jobKey=later");
  await call(202, "POST /manage/queues/echo/jobs/by-key/events/d?jobKey=later");
  await call(200, `GET /manage/queues/echo/jobs/${later.id}/children?name=none`);
  await call(200, "GET /queues/echo/jobs/by-key?jobKey=later");
  await call(200, "DELETE /queues/echo/jobs/by-key?jobKey=later");
  await call(200, "GET /manage/limits");
  await call(200, "PATCH /manage/limits/provider", { concurrency: 2 });
  await call(200, "GET /manage/limits/provider");
  await call(200, "POST /manage/sweep");
  await call(200, "DELETE /manage/topics/news/bindings/inbox");
  await call(201, "PUT /manage/topics/typo/bindings/inbox", { patterns: ["#"] });
  await call(200, "DELETE /manage/topics/typo");
  await call(200, "GET /manage/activity");
  await call(202, "POST /manage/queues/work/rerun", { ids: [id] });
  await call(202, "POST /queues/work/jobs?key=moved", {});
  await call(200, "PATCH /manage/queues/work", { paused: true });
  await call(200, "POST /manage/queues/work/move", { to: "spare" });
  await call(200, "DELETE /manage/queues/spare?force=true");

  // Nothing is sent to this queue, so its address is never called.
  await call(201, "PUT /manage/queues/out", { kind: "webhook", url: "https://out.example/" });
  await call(200, "POST /manage/queues/out/rotate-secret", {});

  await call(200, `GET /health?${QUERY}`);
  await call(200, "HEAD /health");
  await call(200, "GET /openapi.json");
  const etag = (await call(200, "GET /ui")).headers.get("etag");
  await call(304, `GET /ui?${QUERY}`, undefined, { "if-none-match": etag });

  // No route finds "nowhere", so these change nothing, whichever routes the document has.
  for (const route of routes.filter((route) => route.includes("{"))) {
    const request = route.replace(/\{\w+\}/g, "nowhere");
    await call(undefined, `${request}?${QUERY}`);
    if (route.startsWith("GET")) continue;
    for (const payload of PAYLOADS) await call(undefined, request, payload);
  }
  await call(201, "POST /manage/queues", { kind: "pull" });
}

/** Fields and headers that differ from one run to the next, or that only frame a reply. */
const VARYING = /^(ids?|receipt|secret|etag|cursor|oldestQueuedSeconds)$/;
const FRAMING = /^(date|connection|keep-alive|content-length|transfer-encoding)$/;
/** These replies are figures that depend on the moment. */
const FIGURES = /\/(metrics|activity|sweep|move)\b/;

/** What a caller sees of a reply, less what is random or tells the time. */
function comparable(request: string, { status, headers, text }) {
  const kept = [...headers].filter(([name]) => !FRAMING.test(name));
  const seen = { status, headers: Object.fromEntries(kept) };
  if (FIGURES.test(request)) return seen;
  if (!text || !headers.get("content-type").includes("json")) return { ...seen, text };
  const body = JSON.parse(text, (name, value) => {
    if (VARYING.test(name) || /\d{4}-\d\d-\d\dT/.test(value)) return typeof value;
    return request === "POST /manage/queues" && name === "name" ? typeof value : value;
  });
  seen.headers.location &&= seen.headers.location.replace(/[^/]+$/, "");
  return { ...seen, body };
}

/** Returns the routes of the OpenAPI document, what each request of the tour got, and its `call`. */
export async function tour(api) {
  const routes = Object.entries((await api.get("/openapi.json")).body.paths).flatMap(
    ([path, methods]) => Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
  );
  const replies = [];
  const call = async (status, request, body, headers) => {
    const [method, path] = request.split(" ");
    let reply = await api.call(method, path, body, headers);
    // On a slow machine a move takes several requests.
    while (path.endsWith("/move") && reply.body.cursor)
      reply = await api.post(path, { ...body, cursor: reply.body.cursor });
    if (status) expect(reply.status, `${request} ${reply.text}`).toBe(status);
    replies.push({ request, ...comparable(request, reply) });
    return reply;
  };
  await useEveryRoute(call, routes);
  return { routes, replies: [...replies], call };
}
