/** The operator's routes for jobs. */
import { z } from "zod";
import { Refusal } from "../base/errors.js";
import { Label } from "../enqueue/new-job.js";
import { JOB_STATES, payloadSize } from "../model/job.js";
import { errorGroups } from "../operations/error-groups.js";
import { findByKey, listChildren, listJobs } from "../operations/lookup.js";
import {
  CancelSelection,
  DeadSelection,
  manageJobs,
  type BulkAction,
  type Selection,
} from "../operations/manage.js";
import { moveJobs, MoveRequest } from "../operations/move.js";
import { busiestTenants } from "../operations/tenants.js";
import { withDetail } from "../records/job-status.js";
import { readQueue } from "../records/queue-records.js";
import { requireQueue } from "../records/queues.js";
import { loadPayload, MissingBlobError } from "../records/values.js";
import { groupRoutes, postEvent, submitJob } from "./producers.js";
import { namedJob } from "./named-job.js";
import { json, shownJob } from "./replies.js";
import { numberParameter } from "./request.js";
import { route, type Route } from "./route.js";

function bulk(action: BulkAction, summary: string, body: z.ZodType<Selection>): Route {
  return route({
    method: "POST",
    path: `/manage/queues/:queue/${action}`,
    summary,
    body,
    replies: {
      200: ["How many jobs changed. Repeat with `cursor` while there is one", "BulkReply"],
    },
    async handle({ engine, param, body: selection }) {
      const queue = await requireQueue(engine, param("queue"));
      return json(200, await manageJobs(engine, queue, action, selection));
    },
  });
}

export const manageJobRoutes: Route[] = [
  route({
    method: "GET",
    path: "/manage/queues/:queue/jobs",
    summary: "List the jobs in a state, or find one by its key",
    query: z.object({
      state: z.enum(JOB_STATES).default("queued"),
      limit: numberParameter(z.int().min(1).max(1000)).default(50),
      cursor: z.string().optional(),
      key: Label.optional().describe("Finds the job with this key, in any state"),
      orderKey: Label.optional().describe("The order key of the job that `key` names"),
      tenant: Label.optional().describe("The tenant of the job that `key` names"),
    }),
    replies: { 200: ["A page of jobs", "JobPage"] },
    async handle(call) {
      const { engine, param, query } = call;
      const queue = await requireQueue(engine, param("queue"));
      if (query.key === undefined) {
        const label = (["orderKey", "tenant"] as const).find((name) => query[name] !== undefined);
        if (!label) return json(200, await listJobs(engine, queue, query));
        throw new Refusal("invalid_request", `${label} filters no list. Give the job's key too.`);
      }
      const job = (await findByKey(engine, queue, query.key, query))?.job;
      return json(200, { jobs: job ? [withDetail(await shownJob(call, queue, job), job)] : [] });
    },
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/jobs/:id",
    summary: "Read a job with its steps and stack traces",
    replies: { 200: ["The job", "JobDetail"] },
    async handle(call) {
      const { queue, job } = await namedJob(call);
      return json(200, withDetail(await shownJob(call, queue, job), job));
    },
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/jobs/:id/payload",
    summary: "Download a job's payload",
    replies: { 200: ["The exact bytes"] },
    async handle({ engine, share, param }) {
      const { job } = await namedJob({ engine, param });
      await share.resize(payloadSize(job));
      const { bytes, contentType } = await loadPayload(engine, job).catch((error: unknown) => {
        throw error instanceof MissingBlobError ? new Refusal("unknown_job", error.message) : error;
      });
      // A payload may be a page with scripts, which must never run as this origin.
      const headers = {
        "content-type": contentType,
        "content-disposition": `attachment; filename="${job.id}"`,
        "content-security-policy": "sandbox; default-src 'none'",
      };
      return { status: 200, headers, body: bytes };
    },
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/errors",
    summary: "Group the dead letters by their last error",
    replies: { 200: ["The largest groups", "ErrorGroups"] },
    async handle({ engine, param }) {
      return json(200, await errorGroups(engine, await requireQueue(engine, param("queue"))));
    },
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/tenants",
    summary: "List the tenants with the most unfinished jobs",
    replies: { 200: ["The busiest tenants", "Tenants"] },
    async handle({ engine, param }) {
      return json(
        200,
        await busiestTenants(engine, await requireQueue(engine, param("queue"), readQueue)),
      );
    },
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/jobs/:id/children",
    summary: "List the children of one of a job's waits",
    query: z.object({
      name: z.string().describe("The name that the handler gave the wait"),
      state: z.enum(["unfinished", "done", "dead", "cancelled", "refused"]).optional(),
      limit: numberParameter(z.int().min(1).max(1000)).default(50),
      cursor: numberParameter(z.int().min(0)).optional(),
    }),
    replies: { 200: ["A page of children, by position", "ChildPage"] },
    async handle({ engine, param, query }) {
      const { job } = await namedJob({ engine, param });
      return json(200, await listChildren(engine, job, query));
    },
  }),
  ...[submitJob, postEvent, ...groupRoutes].map((shared) => ({
    ...shared,
    path: `/manage${shared.path}`,
  })),
  bulk("redrive", "Run dead letters again, with fresh attempts", DeadSelection),
  bulk("discard", "Delete dead letters", DeadSelection),
  bulk("cancel", "Cancel unfinished jobs", CancelSelection),
  route({
    method: "POST",
    path: "/manage/queues/:queue/move",
    summary: "Move the unfinished and dead jobs of a retired or paused queue to another",
    body: MoveRequest,
    replies: { 200: ["How many jobs moved. Repeat with `cursor` while there is one", "MoveReply"] },
    async handle({ engine, param, body }) {
      const source = await requireQueue(engine, param("queue"), readQueue);
      return json(200, await moveJobs(engine, source, body));
    },
  }),
];
