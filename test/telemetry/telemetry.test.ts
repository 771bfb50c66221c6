import { SpanKind, SpanStatusCode } from "@opentelemetry/api";
import parsePrometheus from "parse-prometheus-text-format";
import { beforeAll, expect, test } from "vitest";
import { openHost } from "../host/helpers.js";
import { fixture } from "../support/host.js";
import { until } from "../support/wait.js";
import { useAzurite } from "../support/use-azurite.js";

const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";
const azurite = useAzurite();
let api, other, sent, failed;

const start = (env = {}) => azurite.startHost({ app: fixture("telemetry"), env }, openHost);
const exported = async () => (await api.get("/exported")).body;
const spanOf = (name: string, id: string) =>
  until(async () =>
    (await exported()).spans.find(
      (span) => span.name === name && span.attributes["messaging.message.id"] === id,
    ),
  );

beforeAll(async () => {
  // The second instance runs no jobs, as an HTTP instance on the Flex plan does not.
  const idle = { AzureWebJobs_quayside_run_mail_Disabled: "true" };
  [api, other] = (await Promise.all([start(), start(idle)])).map((host) => host.api);
  const traceparent = `00-${TRACE}-00f067aa0ba902b7-01`;
  sent = (await api.post("/queues/mail/jobs", { to: "a" }, { traceparent })).body.id;
  failed = (await api.post("/queues/mail/jobs", { to: "private-address", fail: true })).body.id;
  await api.post("/queues/mail/jobs?delay=3600", { to: "later" });
  await Promise.all([sent, failed].map((id) => api.ended("mail", id)));
});

test("a job's span links to the request that submitted it, and holds the handler's spans", async () => {
  const send = await spanOf("send mail", sent);
  const process = await spanOf("process mail", sent);
  expect(send).toMatchObject({ kind: SpanKind.PRODUCER, traceId: TRACE });
  expect(process).toMatchObject({
    kind: SpanKind.CONSUMER,
    links: [send.spanId],
    attributes: {
      "messaging.system": "quayside",
      "messaging.operation.name": "process",
      "messaging.operation.type": "process",
      "messaging.destination.name": "mail",
    },
  });
  expect((await exported()).spans.find(({ name }) => name === "smtp").parentId).toBe(
    process.spanId,
  );
});

test("a failure marks its span, and no payload is exported", async () => {
  expect(await spanOf("process mail", failed)).toMatchObject({
    status: { code: SpanStatusCode.ERROR },
    attributes: { "error.type": "failed" },
  });
  expect(JSON.stringify(await exported())).not.toContain("private-address");
});

test("a pull consumer is given the submit's context, and its calls have spans", async () => {
  await api.put("/manage/queues/pulled", { kind: "pull" });
  const { id } = (await api.post("/queues/pulled/jobs", {})).body;
  const [job] = (await api.post("/consume/pulled/receive", {})).body.jobs;
  await api.post("/consume/pulled/finish", { receipt: job.receipt });
  const send = await spanOf("send pulled", id);
  expect(job.traceparent).toBe(`00-${send.traceId}-${send.spanId}-01`);
  expect(await spanOf("receive pulled", id)).toMatchObject({
    kind: SpanKind.CLIENT,
    links: [send.spanId],
  });
  expect(await spanOf("settle pulled", id)).toMatchObject({ kind: SpanKind.CLIENT });
});

test("the messaging metrics count every send and run", async () => {
  const { metrics } = await exported();
  const total = (name: string) =>
    metrics
      .find(({ descriptor }) => descriptor.name === name)
      .dataPoints.filter(({ attributes }) => attributes["messaging.destination.name"] === "mail")
      .reduce((sum, { value }) => sum + (value.count ?? value), 0);
  expect(total("messaging.client.sent.messages")).toBe(3);
  expect(total("messaging.client.operation.duration")).toBe(3);
  expect(total("messaging.client.consumed.messages")).toBe(3);
  expect(total("messaging.process.duration")).toBe(3);
});

test("an instance that ran no job reports the whole app's figures", async () => {
  const scrape = async () => {
    const families = parsePrometheus((await other.get("/manage/metrics")).text);
    return (name: string, labels: object) =>
      Number(
        families
          .find((family) => family.name === `quayside_${name}`)
          .metrics.find((sample) => JSON.stringify(sample.labels) === JSON.stringify(labels)).value,
      );
  };
  const queue = "mail";
  async function counted() {
    const read = await scrape();
    const once = (outcome) => read("outcomes_total", { queue, outcome }) === 1;
    return once("done") && once("dead") && read;
  }
  const value = await until(counted, { interval: 1000 });
  expect(value("outcomes_total", { queue, outcome: "failed" })).toBe(2);
  expect(value("queue_depth", { queue })).toBe(1);
  expect(value("dead_letters", { queue })).toBe(1);
  expect(value("oldest_queued_seconds", { queue })).toBe(0);
  // The counts of requests are saved apart from the outcomes, so they may arrive later.
  const requests = async () => (await scrape())("storage_requests_total", { service: "queue" });
  await expect.poll(requests, { interval: 1000, timeout: 60_000 }).toBeGreaterThanOrEqual(4);

  for (const [range, steps] of Object.entries({ hour: 60, day: 96 })) {
    const { points } = (await other.get(`/manage/queues/mail/activity?range=${range}`)).body;
    const sum = (field: string) => points.reduce((total, point) => total + point[field], 0);
    expect([points.length, sum("done"), sum("failed"), sum("dead")]).toEqual([steps, 1, 2, 1]);
  }
});
