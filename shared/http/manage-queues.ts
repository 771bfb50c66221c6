/** The operator's routes for queues, shared limits and topics. */
import { z } from "zod";
import { bind, listTopics, removeTopic, unbind } from "../enqueue/bindings.js";
import { Patterns } from "../model/patterns.js";
import { settingsOf } from "../model/queue.js";
import { Declaration, LimitOverrides, Overrides } from "../model/settings.js";
import { declareQueue, generateQueueName, overrideQueue } from "../operations/declare.js";
import { deleteQueue } from "../operations/delete.js";
import { limitStatus, listLimits, overrideLimit } from "../operations/shared-limits.js";
import { forEachStatus, queueStatus } from "../operations/status.js";
import { sweep } from "../operations/sweep/sweep.js";
import { readQueue } from "../records/queue-records.js";
import { requireQueue } from "../records/queues.js";
import { IF_MATCH, preconditionOf } from "./preconditions.js";
import { json } from "./replies.js";
import { BooleanParameter } from "./request.js";
import { route, type Call, type Reply, type Route } from "./route.js";

async function declare(
  { engine, request, base, body }: Call<unknown, Declaration>,
  name: string,
): Promise<Reply> {
  const { created, reply } = await declareQueue(engine, name, body, preconditionOf(request));
  return json(created ? 201 : 200, reply, { location: `${base}/manage/queues/${name}` });
}

export const manageQueueRoutes: Route[] = [
  route({
    method: "GET",
    path: "/manage/queues",
    summary: "List the queues, with their settings and counts",
    replies: { 200: ["The queues", "Queues"] },
    async handle({ engine }) {
      const queues = await forEachStatus(engine, (status) => status);
      return json(200, { queues });
    },
  }),
  route({
    method: "POST",
    path: "/manage/queues",
    summary: "Declare a queue with a generated name",
    body: Declaration,
    replies: { 201: ["The new queue", "Declared"] },
    handle: (call) => declare(call, generateQueueName(call.engine)),
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue",
    summary: "Read a queue's settings and counts",
    replies: { 200: ["The queue", "Queue"] },
    async handle({ engine, param }) {
      const queue = await requireQueue(engine, param("queue"), readQueue);
      return json(200, await queueStatus(engine, queue));
    },
  }),
  route({
    method: "PUT",
    path: "/manage/queues/:queue",
    summary: "Declare a pull or webhook queue",
    headers: { ...IF_MATCH, "If-None-Match": "With `*`, a queue that exists is a 412" },
    body: Declaration,
    replies: { 200: ["The queue existed", "Declared"], 201: ["The queue is new", "Declared"] },
    handle: (call) => declare(call, call.param("queue")),
  }),
  route({
    method: "PATCH",
    path: "/manage/queues/:queue",
    summary: "Pause or resume a queue, or change its limits",
    headers: IF_MATCH,
    body: Overrides,
    replies: { 200: ["The new settings", "Settings"] },
    async handle({ engine, request, param, body }) {
      const queue = await overrideQueue(engine, param("queue"), body, preconditionOf(request));
      return json(200, settingsOf(queue));
    },
  }),
  route({
    method: "DELETE",
    path: "/manage/queues/:queue",
    summary: "Delete a declared or retired queue",
    query: z.object({
      force: BooleanParameter.default(false).describe("Deletes unfinished and dead jobs too"),
    }),
    replies: { 200: ["The queue is gone"] },
    async handle({ engine, param, query }) {
      await deleteQueue(engine, param("queue"), query.force);
      return json(200, { deleted: param("queue") });
    },
  }),
  route({
    method: "GET",
    path: "/manage/limits",
    summary: "List the shared limits, with their use",
    replies: { 200: ["The limits", "Limits"] },
    handle: async ({ engine }) => json(200, { limits: await listLimits(engine) }),
  }),
  route({
    method: "GET",
    path: "/manage/limits/:limit",
    summary: "Read a shared limit and its use",
    replies: { 200: ["The limit", "Limit"] },
    handle: async ({ engine, param }) => json(200, await limitStatus(engine, param("limit"))),
  }),
  route({
    method: "PATCH",
    path: "/manage/limits/:limit",
    summary: "Change a shared limit",
    headers: IF_MATCH,
    body: LimitOverrides,
    replies: { 200: ["The limit as changed", "Limit"] },
    async handle({ engine, request, param, body }) {
      return json(200, await overrideLimit(engine, param("limit"), body, preconditionOf(request)));
    },
  }),
  route({
    method: "GET",
    path: "/manage/topics",
    summary: "List the topics and their bindings",
    replies: { 200: ["The topics", "Topics"] },
    handle: async ({ engine }) => json(200, { topics: await listTopics(engine) }),
  }),
  route({
    method: "DELETE",
    path: "/manage/topics/:topic",
    summary: "Remove a topic that was made at run time, with its bindings",
    headers: IF_MATCH,
    replies: { 200: ["The topic is gone"] },
    async handle({ engine, request, param }) {
      await removeTopic(engine, param("topic"), preconditionOf(request));
      return json(200, { deleted: param("topic") });
    },
  }),
  route({
    method: "PUT",
    path: "/manage/topics/:topic/bindings/:queue",
    summary: "Bind a queue to a topic",
    headers: { ...IF_MATCH, "If-None-Match": "With `*`, a binding that exists is a 412" },
    body: z.strictObject({ patterns: Patterns }),
    replies: { 200: ["The patterns are replaced"], 201: ["The binding is new"] },
    async handle({ engine, request, param, body: { patterns } }) {
      const [topic, queue] = [param("topic"), param("queue")];
      const created = await bind(engine, topic, queue, patterns, preconditionOf(request));
      return json(created ? 201 : 200, { topic, queue, patterns });
    },
  }),
  route({
    method: "DELETE",
    path: "/manage/topics/:topic/bindings/:queue",
    summary: "Remove a binding",
    headers: IF_MATCH,
    replies: { 200: ["The binding is gone"] },
    async handle({ engine, request, param }) {
      const [topic, queue] = [param("topic"), param("queue")];
      await unbind(engine, topic, queue, preconditionOf(request));
      return json(200, { topic, queue, patterns: [] });
    },
  }),
  route({
    method: "POST",
    path: "/manage/sweep",
    summary: "Run one sweep now",
    query: z.object({
      full: BooleanParameter.default(false).describe(
        "Sweeps idle queues too, and counts their jobs again",
      ),
    }),
    replies: { 200: ["What the sweep did", "Sweep"] },
    handle: async ({ engine, log, query }) => json(200, await sweep(engine, log, query)),
  }),
];
