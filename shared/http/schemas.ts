/** The replies, for the OpenAPI document. The compiler holds each to its type in `api.ts`. */
import { z } from "zod";
import type * as Api from "../model/api.js";
import { PROBLEMS } from "../base/errors.js";
import { JOB_STATES } from "../model/job.js";
import { RateLimit } from "../model/settings.js";
import type { SweepReport } from "../operations/sweep/sweep.js";

/** Demands a schema for every property of `T`, the optional ones too. */
function shape<T>(fields: { [K in keyof Required<T>]: z.ZodType<T[K]> }): z.ZodObject<
  typeof fields
> {
  return z.object(fields);
}

const text = z.string();
const count = z.int();
const time = z.iso.datetime();
const State = z.enum(JOB_STATES);
const Headers = z.record(text, text);

const JobError = shape<Api.JobError>({
  attempt: count,
  at: time,
  message: text,
  startedAt: time.optional(),
  stack: text.optional(),
});

const Job = shape<Api.JobStatus>({
  id: text,
  queue: text,
  key: text.optional(),
  state: State,
  attempt: count,
  createdAt: time,
  runAt: time.optional(),
  startedAt: time.optional(),
  finishedAt: time.optional(),
  expiresAt: time.optional(),
  orderKey: text.optional(),
  blockedBy: text.optional(),
  group: text.optional(),
  progress: z.unknown().optional(),
  result: z.unknown().optional(),
  resultOmitted: text.optional(),
  reason: z
    .enum(["exhausted", "permanent", "interrupted", "invalid", "poisoned", "expired"])
    .optional(),
  errors: z.array(JobError),
});

const SubmitReply = shape<Api.SubmitReply>({ ...Job.shape, duplicate: z.boolean() });

const JobDetail = shape<Api.JobDetail>({
  ...Job.shape,
  contentType: text,
  payloadBytes: count,
  routingKey: text.optional(),
  headers: Headers.optional(),
  steps: z.array(
    z.object({ name: text, at: time, value: z.unknown().optional(), valueBytes: count.optional() }),
  ),
});

const ItemError = shape<Api.ItemError>({
  status: count,
  code: z.enum(Object.keys(PROBLEMS)),
  detail: text,
});

const Peeked = shape<Api.PeekedJob>({
  id: text,
  attempt: count,
  contentType: text,
  bodyBase64: text,
  key: text.optional(),
  routingKey: text.optional(),
  headers: Headers.optional(),
});

const Counts = shape<Api.Counts>({
  queued: count,
  running: count,
  done: count,
  dead: count,
  cancelled: count,
});

const Settings = shape<Api.QueueSettings>({
  name: text,
  kind: z.enum(["code", "pull", "webhook", "retired"]),
  etag: text,
  paused: z.boolean(),
  concurrency: count.optional(),
  rate: RateLimit.optional(),
  attempts: count,
  timeoutSeconds: z.number(),
  leaseSeconds: z.number(),
  retentionSeconds: z.number().optional(),
  maxLength: count.optional(),
  deadLetterQueue: text.optional(),
  autoDeleteAfterIdleSeconds: z.number().optional(),
  exclusive: z.boolean().optional(),
  url: text.optional(),
  example: z.unknown().optional(),
});

const Queue = shape<Api.QueueStatus>({
  ...Settings.shape,
  counts: Counts,
  lowerBounds: z.array(State),
  oldestQueuedSeconds: z.number(),
  asOf: time,
});

const HookJob = z.object({ id: text, queue: text, duplicate: z.boolean() });

export const SCHEMAS = {
  Problem: shape<Api.Problem>({ type: text, title: text, ...ItemError.shape }),
  Job,
  SubmitReply,
  JobDetail,
  BatchReply: shape<Api.BatchReply>({
    accepted: count,
    duplicates: count,
    refused: count,
    jobs: z.array(
      z.union([z.object({ id: text, duplicate: z.boolean() }), z.object({ error: ItemError })]),
    ),
  }),
  PublishReply: shape<Api.PublishReply>({ jobs: z.array(SubmitReply) }),
  HookReply: z.union([HookJob, z.object({ jobs: z.array(HookJob) })]),
  Peeked: z.object({ jobs: z.array(Peeked) }),
  Received: z.object({
    jobs: z.array(
      shape<Api.ReceivedJob>({
        ...Peeked.shape,
        receipt: text,
        leaseSeconds: z.number(),
        traceparent: text.optional(),
      }),
    ),
  }),
  Settings,
  Declared: shape<Api.DeclareReply>({
    ...Settings.shape,
    secret: text.optional(),
    consumerToken: text.optional(),
  }),
  Queue,
  Queues: z.object({ queues: z.array(Queue) }),
  Activity: shape<Api.Activity>({
    stepSeconds: count,
    points: z.array(z.object({ at: time, done: count, failed: count, dead: count })),
  }),
  Group: shape<Api.GroupStatus>({ group: text, counts: Counts }),
  JobPage: shape<Api.JobPage>({ jobs: z.array(JobDetail), cursor: text.optional() }),
  BulkReply: shape<Api.BulkReply>({ count, cursor: text.optional() }),
  MoveReply: shape<Api.MoveReply>({ count, skipped: count, cursor: text.optional() }),
  ErrorGroups: shape<Api.ErrorGroups>({
    groups: z.array(
      shape<Api.ErrorGroup>({ error: text, count, lastAt: time, ids: z.array(text) }),
    ),
    partial: z.boolean(),
    asOf: time,
  }),
  Topics: z.object({
    topics: z.array(
      shape<Api.TopicStatus>({
        name: text,
        bindings: z.array(
          z.object({
            queue: text,
            patterns: z.array(text),
            inCode: z.boolean(),
            etag: text,
            retired: z.boolean().optional(),
          }),
        ),
      }),
    ),
  }),
  Schedules: z.object({
    schedules: z.array(
      shape<Api.ScheduleStatus>({
        name: text,
        cron: text,
        timeZone: text,
        queue: text,
        lastTickAt: time.optional(),
        nextTickAt: time.optional(),
      }),
    ),
  }),
  Sweep: shape<SweepReport>({
    interrupted: count,
    woken: count,
    chores: count,
    poisoned: count,
    removed: count,
  }),
};

export type SchemaName = keyof typeof SCHEMAS;
