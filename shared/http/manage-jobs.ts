/** The operator's routes for jobs. */
import { z } from "zod";
import { Refusal } from "../base/errors.js";
import { quote } from "../base/text.js";
import { Label } from "../enqueue/new-job.js";
import { JOB_STATES } from "../model/job-states.js";
import { cancelTenant } from "../operations/cancel-tenant.js";
import { listAllChildren, listChildren } from "../operations/children.js";
import { eraseJobs } from "../operations/erase.js";
import { errorGroups } from "../operations/error-groups.js";
import {
  findEverywhere,
  findJobs,
  jobsInGroup,
  jobsOfTenant,
  jobsWithKey,
} from "../operations/find.js";
import { listJobs } from "../operations/lookup.js";
import {
  DeadSelection,
  JobIds,
  JobSelection,
  manageJobs,
  RedriveSelection,
  type BulkAction,
  type Selection,
} from "../operations/manage.js";
import { rerunJobs, retryJobs } from "../operations/mend.js";
import { moveQueue, MoveRequest } from "../operations/move.js";
import { busiestTenants } from "../operations/tenants.js";
import { readQueue } from "../records/queue-records.js";
import { requireQueue } from "../records/queues.js";
import { planRedrive } from "../records/redrive.js";
import { detailReply } from "./job-detail.js";
import { payloadRoutes } from "./payloads.js";
import { eventRoutes, groupRoutes, submitJob } from "./producers.js";
import { namedJob } from "./named-job.js";
import { BATCH_REPLIES, batchReply, json } from "./replies.js";
import { BooleanParameter, numberParameter } from "./request.js";
import { route, type Route } from "./route.js";

function bulk(
  action: BulkAction,
  summary: string,
  body: z.ZodType<Selection & JobSelection>,
): Route {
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
      const { tenant, cursor } = selection;
      if (tenant !== undefined) return json(200, await cancelTenant(engine, queue, tenant, cursor));
      return json(200, await manageJobs(engine, queue, action, selection));
    },
  });
}

const Paging = z.object({
  limit: numberParameter(z.int().min(1).max(1000)).default(50),
  cursor: z.string().optional(),
});

const Find = Label.describe("A key, an id, or the first eight digits of an id");

export const manageJobRoutes: Route[] = [
  route({
    method: "GET",
    path: "/manage/jobs",
    summary: "Find jobs by key or id in every queue",
    query: z.object({ find: Find, ...Paging.shape }),
    replies: { 200: ["A page of jobs, by queue", "JobPage"] },
    handle: async ({ engine, query }) => json(200, await findEverywhere(engine, query.find, query)),
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/jobs",
    summary: "List the jobs of a state, a group or a tenant, or find jobs by key or id",
    query: z.object({
      state: z
        .enum(JOB_STATES)
        .optional()
        .describe("Default: queued, or any with group, tenant, key or find"),
      ...Paging.shape,
      group: Label.optional().describe("Lists this group's jobs"),
      key: Label.optional().describe("Finds every job with this key"),
      orderKey: Label.optional().describe("With `key`, finds only the job of this order key"),
      tenant: Label.optional().describe("Lists this tenant's jobs, or with `key` finds its one"),
      find: Find.optional(),
    }),
    replies: { 200: ["A page of jobs", "JobPage"] },
    async handle({ engine, param, query }) {
      const queue = await requireQueue(engine, param("queue"));
      const { state = "queued", group, key, find, tenant } = query;
      if ([group, key ?? tenant, find].filter((text) => text !== undefined).length > 1)
        throw new Refusal(
          "invalid_request",
          "Give only one of group, key and find. A tenant goes with a key, or alone.",
        );
      if (key !== undefined) return json(200, await jobsWithKey(engine, queue, key, query));
      if (query.orderKey !== undefined)
        throw new Refusal("invalid_request", "orderKey filters no list. Give the job's key too.");
      if (tenant !== undefined) return json(200, await jobsOfTenant(engine, queue, tenant, query));
      if (find !== undefined) return json(200, await findJobs(engine, queue, find, query));
      if (group !== undefined) return json(200, await jobsInGroup(engine, queue, group, query));
      return json(200, await listJobs(engine, queue, { ...query, state }));
    },
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/jobs/:id",
    summary: "Read a job with its steps and stack traces",
    replies: { 200: ["The job", "JobDetail"] },
    async handle(call) {
      const { queue, job } = await namedJob(call);
      return detailReply(call, queue, job);
    },
  }),
  ...payloadRoutes,
  route({
    method: "GET",
    path: "/manage/queues/:queue/errors",
    summary: "Group the dead letters by cause",
    query: z.object({
      search: z
        .string()
        .max(1000)
        .optional()
        .describe("Text in an error's message, step or codes. A group then has only what matched"),
    }),
    replies: { 200: ["The largest groups", "ErrorGroups"] },
    async handle({ engine, param, query }) {
      return json(
        200,
        await errorGroups(engine, await requireQueue(engine, param("queue")), query.search),
      );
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
    summary: "List a job's children, or those of one wait",
    query: z.object({
      name: z
        .string()
        .optional()
        .describe("The name that the handler gave the wait. Default: every wait"),
      use: numberParameter(z.int().min(1))
        .optional()
        .describe("Which use of that name, counted from 1. Default: the latest"),
      state: z.enum(["unfinished", "done", "dead", "cancelled", "refused"]).optional(),
      limit: numberParameter(z.int().min(1).max(1000)).default(50),
      cursor: numberParameter(z.int().min(0)).optional(),
    }),
    replies: {
      200: ["A page of children: one wait's by position, or all with the dead first", "ChildPage"],
    },
    async handle({ engine, param, query }) {
      const { job } = await namedJob({ engine, param });
      const { name, use } = query;
      if (name !== undefined) return json(200, await listChildren(engine, job, name, query));
      if (use) throw new Refusal("invalid_request", "use: needs the wait's name too.");
      return json(200, await listAllChildren(engine, job, query));
    },
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/jobs/:id/redrive-plan",
    summary: "List the steps, waits or undos that a redrive would run",
    query: z.object({
      from: z.string().min(1).optional().describe("The name of a step or a wait, as for a redrive"),
      retrySteps: BooleanParameter.optional().describe("As for a redrive"),
    }),
    replies: { 200: ["What the redrive would forget. Nothing is changed", "RedrivePlan"] },
    async handle({ engine, param, query }) {
      const { queue, job } = await namedJob({ engine, param });
      const plan = await planRedrive(engine, queue, job, query);
      if (plan) return json(200, plan);
      const detail = `from: the job has no step or wait named ${quote(query.from ?? "")}.`;
      throw new Refusal("invalid_request", detail);
    },
  }),
  ...[submitJob, ...eventRoutes, ...groupRoutes].map((shared) => ({
    ...shared,
    path: `/manage${shared.path}`,
  })),
  bulk("redrive", "Run dead letters again, with fresh attempts", RedriveSelection),
  bulk("discard", "Delete dead letters", DeadSelection),
  bulk("cancel", "Cancel unfinished jobs, which first run their undos", JobSelection),
  route({
    method: "POST",
    path: "/manage/queues/:queue/retry",
    summary: "End the back-off of queued jobs and of their steps",
    body: z.strictObject({ ids: JobIds }),
    replies: { 200: ["How many jobs were in a back-off, and are now due", "BulkReply"] },
    async handle({ engine, param, body }) {
      const queue = await requireQueue(engine, param("queue"));
      return json(200, await retryJobs(engine, queue, body.ids));
    },
  }),
  route({
    method: "POST",
    path: "/manage/queues/:queue/erase",
    summary: "Delete ended jobs of any state, with all that is stored of them",
    body: JobSelection,
    replies: { 200: ["How many jobs went. Repeat with `cursor` while there is one", "EraseReply"] },
    async handle({ engine, param, body }) {
      return json(200, await eraseJobs(engine, await requireQueue(engine, param("queue")), body));
    },
  }),
  route({
    method: "POST",
    path: "/manage/queues/:queue/rerun",
    summary: "Send the payloads of ended jobs as new jobs",
    body: z.strictObject({ ids: JobIds }),
    replies: BATCH_REPLIES,
    async handle({ engine, share, param, body }) {
      const queue = await requireQueue(engine, param("queue"));
      return batchReply(await rerunJobs(engine, queue, body.ids, (bytes) => share.resize(bytes)));
    },
  }),
  route({
    method: "POST",
    path: "/manage/queues/:queue/move",
    summary: "Move the jobs, schedules and bindings of a retired or paused queue to another",
    body: MoveRequest,
    replies: { 200: ["What has moved. Repeat with `cursor` while there is one", "MoveReply"] },
    async handle({ engine, param, body }) {
      return json(200, await moveQueue(engine, param("queue"), body));
    },
  }),
];
