/** The replies, under their names in the OpenAPI document. */
import { z } from "zod";
import * as Api from "../model/api.js";
import type { SweepReport } from "../operations/sweep/queue.js";

const count = z.int();
const HookJob = z.object({ id: z.string(), queue: z.string(), duplicate: z.boolean() });

export const SCHEMAS = {
  Problem: Api.Problem,
  Job: Api.JobStatus,
  SubmitReply: Api.SubmitReply,
  JobDetail: Api.JobDetail,
  BatchReply: Api.BatchReply,
  PublishReply: Api.PublishReply,
  HookReply: z.union([HookJob, z.object({ jobs: z.array(HookJob) })]),
  Peeked: z.object({ jobs: z.array(Api.PeekedJob) }),
  Received: z.object({ jobs: z.array(Api.ReceivedJob) }),
  Settings: Api.QueueSettings,
  Declared: Api.DeclareReply,
  Queue: Api.QueueStatus,
  Queues: z.object({ queues: z.array(Api.QueueStatus) }),
  EventReply: Api.EventReply,
  ChildPage: Api.ChildPage,
  Schedule: Api.ScheduleStatus,
  Tenants: Api.Tenants,
  Limit: Api.LimitStatus,
  Limits: z.object({ limits: z.array(Api.LimitStatus) }),
  Activity: Api.Activity,
  AppActivity: Api.AppActivity,
  Group: Api.GroupStatus,
  JobPage: Api.JobPage,
  BulkReply: Api.BulkReply,
  RedrivePlan: Api.RedrivePlan,
  EraseReply: Api.EraseReply,
  MoveReply: Api.MoveReply,
  ErrorGroups: Api.ErrorGroups,
  Topics: z.object({ topics: z.array(Api.TopicStatus) }),
  Schedules: Api.SchedulePage,
  Sweep: z.object({
    interrupted: count,
    woken: count,
    chores: count,
    poisoned: count,
    removed: count,
  }) satisfies z.ZodType<SweepReport>,
};

export type SchemaName = keyof typeof SCHEMAS;
