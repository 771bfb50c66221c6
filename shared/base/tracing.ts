/**
 * Spans and metrics under OpenTelemetry's messaging conventions. Only the API is used, so they cost
 * next to nothing until the app registers an SDK.
 */
import {
  context,
  isSpanContextValid,
  metrics,
  SpanKind,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import type {
  Attributes,
  Counter,
  Histogram,
  Link,
  MeterProvider,
  Span,
  SpanContext,
} from "@opentelemetry/api";
import { Refusal, RetryAfter } from "./errors.js";

const SCOPE = "quayside";
const BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];

interface Instruments {
  provider: MeterProvider;
  sent: Counter;
  consumed: Counter;
  operationDuration: Histogram;
  processDuration: Histogram;
  outcomes: Counter;
}

let cached: Instruments | undefined;

/** A meter taken before the SDK starts stays silent for ever, so a new provider gets new ones. */
function instruments(): Instruments {
  const provider = metrics.getMeterProvider();
  if (cached?.provider === provider) return cached;
  const meter = provider.getMeter(SCOPE);
  const seconds = { unit: "s", advice: { explicitBucketBoundaries: BUCKETS } };
  return (cached = {
    provider,
    sent: meter.createCounter("messaging.client.sent.messages", { unit: "{message}" }),
    consumed: meter.createCounter("messaging.client.consumed.messages", { unit: "{message}" }),
    operationDuration: meter.createHistogram("messaging.client.operation.duration", seconds),
    processDuration: meter.createHistogram("messaging.process.duration", seconds),
    outcomes: meter.createCounter("quayside.job.outcomes", { unit: "{outcome}" }),
  });
}

function parseTraceparent(header: string | null | undefined): SpanContext | undefined {
  const [, traceId = "", spanId = "", flags = ""] =
    /^[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})/.exec(header ?? "") ?? [];
  const parsed = { traceId, spanId, traceFlags: parseInt(flags, 16), isRemote: true };
  return isSpanContextValid(parsed) ? parsed : undefined;
}

/** Runs `work` as part of a request's trace, unless the app's own instrumentation already does. */
export function inTrace<T>(traceparent: string | null | undefined, work: () => T): T {
  const parent = trace.getActiveSpan() ? undefined : parseTraceparent(traceparent);
  return parent ? context.with(trace.setSpanContext(context.active(), parent), work) : work();
}

/** The jobs of an operation, and how it ended, as far as they are known. */
export interface Observed {
  jobs?: { id: string; traceparent?: string }[];
  errorType?: string;
}

const KINDS = {
  send: SpanKind.PRODUCER,
  process: SpanKind.CONSUMER,
  receive: SpanKind.CLIENT,
  settle: SpanKind.CLIENT,
};

/**
 * Runs one messaging operation in a span. `work` is given the span's W3C context, to store with a
 * job. `known` are the jobs at its start, and `observe` tells what its result adds.
 */
export function traced<T>(
  operation: keyof typeof KINDS,
  queue: string,
  known: Observed["jobs"],
  work: (traceparent: string | undefined) => Promise<T>,
  observe: (result: T) => Observed = () => ({}),
): Promise<T> {
  const attributes: Attributes = {
    "messaging.system": SCOPE,
    "messaging.operation.name": operation,
    "messaging.operation.type": operation,
    "messaging.destination.name": queue,
  };
  const options = { kind: KINDS[operation], attributes: { ...attributes }, links: linksTo(known) };
  return trace.getTracer(SCOPE).startActiveSpan(`${operation} ${queue}`, options, async (span) => {
    const { traceId, spanId, traceFlags } = span.spanContext();
    const flags = traceFlags.toString(16).padStart(2, "0");
    const valid = isSpanContextValid(span.spanContext());
    const startedAt = performance.now();
    let observed: Observed = {};
    try {
      const result = await work(valid ? `00-${traceId}-${spanId}-${flags}` : undefined);
      observed = observe(result);
      return result;
    } catch (error) {
      observed.errorType = errorTypeOf(error);
      throw error;
    } finally {
      const { jobs = known ?? [], errorType } = observed;
      if (operation === "receive") span.addLinks(linksTo(jobs));
      if (jobs.length === 1) span.setAttribute("messaging.message.id", jobs[0]?.id ?? "");
      else span.setAttribute("messaging.batch.message_count", jobs.length);
      if (errorType) {
        attributes["error.type"] = errorType;
        markFailed(span, errorType);
      }
      span.end();
      record(operation, jobs.length, (performance.now() - startedAt) / 1000, attributes);
    }
  });
}

/** Runs a step or an undo in a span, if its run has one. `work` gives a failure rather than throws it. */
export function tracedStep<Outcome extends object>(
  step: { action: "step" | "undo"; name: string; queue: string; job: string },
  signal: AbortSignal,
  work: () => Promise<Outcome>,
): Promise<Outcome> {
  if (!trace.getActiveSpan()?.isRecording()) return work();
  const attributes: Attributes = {
    "messaging.destination.name": step.queue,
    "messaging.message.id": step.job,
    "quayside.step.name": step.name,
  };
  const name = `${step.action} ${step.name}`;
  return trace.getTracer(SCOPE).startActiveSpan(name, { attributes }, async (span) => {
    const end = (outcome: object): void => {
      if (!span.isRecording()) return;
      if ("error" in outcome && !(outcome.error instanceof RetryAfter))
        markFailed(span, errorTypeOf(outcome.error));
      span.end();
    };
    // A step that hangs would otherwise have no span. Node warns of many listeners on one signal.
    const aborted = AbortSignal.any([signal]);
    aborted.onabort = () => end({ error: signal.reason as unknown });
    const outcome = await work();
    aborted.onabort = null;
    end(outcome);
    return outcome;
  });
}

/** A message may quote the payload, so only the kind of an error is recorded. */
function markFailed(span: Span, errorType: string): void {
  span.setAttribute("error.type", errorType).setStatus({ code: SpanStatusCode.ERROR });
}

/** Any value can be thrown, even one that throws when it is read. */
function errorTypeOf(thrown: unknown): string {
  try {
    if (thrown instanceof Error) return thrown instanceof Refusal ? thrown.code : thrown.name;
  } catch {
    // It has no kind to tell.
  }
  return "_OTHER";
}

function linksTo(jobs: Observed["jobs"] = []): Link[] {
  return jobs.flatMap(({ traceparent }) => {
    const linked = traceparent && parseTraceparent(traceparent);
    return linked ? { context: linked } : [];
  });
}

function record(
  operation: keyof typeof KINDS,
  jobs: number,
  seconds: number,
  attributes: Attributes,
): void {
  const { sent, consumed, operationDuration, processDuration } = instruments();
  (operation === "process" ? processDuration : operationDuration).record(seconds, attributes);
  if (operation !== "settle") (operation === "send" ? sent : consumed).add(jobs, attributes);
}

export function countOutcome(queue: string, outcome: string): void {
  instruments().outcomes.add(1, {
    "messaging.destination.name": queue,
    "quayside.outcome": outcome,
  });
}
