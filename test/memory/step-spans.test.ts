/** The spans of steps, undos and batch handlers, with a real SDK and the memory store. */
import { context, propagation, SpanStatusCode, trace } from "@opentelemetry/api";
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-node";
import { afterAll, beforeAll, beforeEach, expect, it } from "vitest";
import { createTestApp, defineQueue } from "../../shared/memory/index.js";
import { inTestApp } from "./one-queue.js";

const exporter = new InMemorySpanExporter();
beforeAll(() =>
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register(),
);
beforeEach(() => exporter.reset());
afterAll(() => [trace, context, propagation].forEach((api) => api.disable()));

/** For each run, its spans as paths from it, each with the kind of its failure. */
function runs() {
  const spans = exporter.getFinishedSpans();
  const inside = (outer) =>
    spans
      .filter((span) => span.parentSpanContext?.spanId === outer.spanContext().spanId)
      .flatMap(({ name, status, attributes }, i, all) => [
        status.code === SpanStatusCode.ERROR ? `${name}: ${attributes["error.type"]}` : name,
        ...inside(all[i]).map((inner) => `${name} > ${inner}`),
      ]);
  return spans.filter(({ name }) => name === "process work").map(inside);
}

it("gives each step and undo that runs a span in its run's, and a replayed one none", async () => {
  const call = () => void trace.getTracer("app").startSpan("call").end();
  const handler = async (job) => {
    await job.step("charge", () => job.step("card", call), { undo: call });
    await job.sleep("nap", 60);
    await job.step("ship", () => Promise.reject(new RangeError("private")), { attempts: 2 });
  };
  const { id } = await inTestApp(handler).app.run("work", 1);
  expect(runs()).toEqual([
    ["step charge", "step charge > step card", "step charge > step card > call"],
    ["step ship: RangeError"],
    ["step ship: RangeError"],
    ["undo charge", "undo charge > call"],
  ]);
  const spans = exporter.getFinishedSpans();
  expect(spans.find(({ name }) => name === "step ship").attributes).toEqual({
    "messaging.destination.name": "work",
    "messaging.message.id": id,
    "quayside.step.name": "ship",
    "error.type": "RangeError",
  });
});

it("ends the span of a step that hangs, at its job's timeout", async () => {
  const handler = (job) => job.step("hang", () => new Promise(() => {}));
  const { app, work } = inTestApp(handler, { timeoutSeconds: 5, attempts: 1 });
  await work.send(1);
  await app.advance(10, { hurry: true });
  expect(runs()).toEqual([["step hang: TimeoutError"]]);
});

it("gives a batch handler's call one span, with a link to each job's send", async () => {
  const handler = () => void trace.getTracer("app").startSpan("insert").end();
  const work = defineQueue({ name: "work", batch: { size: 3 }, handler });
  const app = createTestApp({ queues: [work] });
  for (const data of [1, 2, 3]) await work.send(data);
  await app.drain();
  expect(runs()).toEqual([["insert"]]);
  const named = (name) => exporter.getFinishedSpans().filter((span) => span.name === name);
  const [{ links, attributes }] = named("process work");
  expect(attributes["messaging.batch.message_count"]).toBe(3);
  expect(links.map((link) => link.context.spanId)).toEqual(
    named("send work").map((span) => span.spanContext().spanId),
  );
});
