/** A consumer's key takes jobs from pull queues and settles them. */
import { z } from "zod";
import { checked } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { openForConsumer } from "../execution/pull/access.js";
import { peek, receive } from "../execution/pull/receive.js";
import { finishJob, settleJob, touchJob } from "../execution/pull/settle.js";
import type { Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { LeaseSeconds, Seconds } from "../model/settings.js";
import type { AttemptResult } from "../model/transitions.js";
import { rowStatus } from "../records/job-status.js";
import { json } from "./replies.js";
import { numberParameter } from "./request.js";
import { route, type Call, type Route } from "./route.js";

const headers = { "Quayside-Consumer": "The consumerToken of an exclusive queue" };
const Max = z.int().min(1).max(MAX.receiveJobs);

function open({ engine, request, param }: Call, busySeconds?: number): Promise<Queue> {
  const token = request.headers.get("quayside-consumer") ?? undefined;
  return openForConsumer(engine, param("queue"), token, busySeconds);
}

const PAUSE = "Quayside-Pause-Seconds";
const Pause = z.object({ [PAUSE]: numberParameter(z.number().min(0).max(3600)) });

/** How long the consumer says that it will stay away if it gets no job. */
function pauseSeconds({ request }: Call): number {
  return checked(Pause, { [PAUSE]: request.headers.get(PAUSE) ?? "0" })[PAUSE];
}

const Held = z.strictObject({ receipt: z.string() });

/** A route that acts on a receipt, and answers with the job. */
function withReceipt<Body>(
  name: string,
  summary: string,
  body: z.ZodType<Body>,
  act: (call: Call<unknown, Body>, queue: Queue) => Promise<Job>,
): Route {
  return route({
    method: "POST",
    path: `/consume/:queue/${name}`,
    summary,
    headers,
    body,
    holdsResult: name === "finish",
    replies: { 200: ["The job", "Job"] },
    async handle(call) {
      const queue = await open(call);
      return json(200, rowStatus(queue, await act(call, queue)));
    },
  });
}

export const consumerRoutes: Route[] = [
  route({
    method: "POST",
    path: "/consume/:queue/receive",
    summary: "Lease due jobs, waiting for some if asked",
    headers: {
      ...headers,
      [PAUSE]: "The pause before the next receive, which counts as use of a temporary queue",
    },
    body: z.strictObject({
      max: Max.default(1),
      leaseSeconds: LeaseSeconds.optional(),
      waitSeconds: z.number().min(0).max(MAX.waitSeconds).default(0),
    }),
    replies: { 200: ["The leased jobs, if any", "Received"] },
    async handle(call) {
      const queue = await open(call, call.body.waitSeconds + pauseSeconds(call));
      return json(200, { jobs: await receive(call.engine, queue, call.body) });
    },
  }),
  withReceipt(
    "finish",
    "Finish a job",
    Held.extend({
      result: z.unknown().optional(),
      resultOmitted: z
        .string()
        .max(1000)
        .optional()
        .describe("In place of a result: why there is none"),
    }),
    ({ engine, body }, queue) =>
      finishJob(engine, queue, body.receipt, body.result, body.resultOmitted),
  ),
  withReceipt(
    "touch",
    "Renew a job's lease",
    Held.extend({ leaseSeconds: LeaseSeconds.optional() }),
    ({ engine, body }, queue) => touchJob(engine, queue, body.receipt, body.leaseSeconds),
  ),
  withReceipt(
    "requeue",
    "Put a job back, at the cost of an attempt",
    Held.extend({ delaySeconds: Seconds.default(1) }),
    ({ engine, body }, queue) => {
      const error = { message: "Requeued by its consumer." };
      const attemptResult: AttemptResult = {
        type: "requeued",
        error,
        retrySeconds: body.delaySeconds,
      };
      return settleJob(engine, queue, body.receipt, attemptResult);
    },
  ),
  withReceipt(
    "fail",
    "Fail an attempt, or with `permanent` the job",
    Held.extend({ error: z.string(), permanent: z.boolean().optional() }),
    ({ engine, body }, queue) => {
      const error = { message: body.error || "The consumer gave no error." };
      const attemptResult: AttemptResult = body.permanent
        ? { type: "dead", reason: "permanent", error }
        : { type: "failed", error };
      return settleJob(engine, queue, body.receipt, attemptResult);
    },
  ),
  route({
    method: "GET",
    path: "/consume/:queue/peek",
    summary: "See the next jobs without leasing them",
    headers,
    query: z.object({ max: numberParameter(Max).default(1) }),
    replies: { 200: ["The next jobs", "Peeked"] },
    async handle(call) {
      return json(200, { jobs: await peek(call.engine, await open(call), call.query.max) });
    },
  }),
];
