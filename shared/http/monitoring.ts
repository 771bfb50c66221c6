/** The operator's routes for figures over time. */
import { z } from "zod";
import { appActivity } from "../operations/app-activity.js";
import { PROMETHEUS_TYPE, prometheusText } from "../operations/prometheus.js";
import { activityOf } from "../records/activity.js";
import { requireQueue } from "../records/queues.js";
import { json } from "./replies.js";
import { route, type Route } from "./route.js";

const RangeQuery = z.object({ range: z.enum(["hour", "day"]).default("hour") });

export const monitoringRoutes: Route[] = [
  route({
    method: "GET",
    path: "/manage/activity",
    summary: "Read the outcomes of all queues over the last hour or day",
    query: RangeQuery,
    replies: { 200: ["One point for each step, oldest first", "AppActivity"] },
    handle: async ({ engine, query }) => json(200, await appActivity(engine, query.range)),
  }),
  route({
    method: "GET",
    path: "/manage/queues/:queue/activity",
    summary: "Read a queue's outcomes over the last hour or day",
    query: RangeQuery,
    replies: { 200: ["One point for each step, oldest first", "Activity"] },
    async handle({ engine, param, query }) {
      return json(
        200,
        (await activityOf(engine, await requireQueue(engine, param("queue"))))[query.range],
      );
    },
  }),
  route({
    method: "GET",
    path: "/manage/metrics",
    summary: "Read the app's metrics",
    replies: { 200: ["Prometheus text"] },
    async handle({ engine }) {
      return {
        status: 200,
        headers: { "content-type": PROMETHEUS_TYPE },
        body: await prometheusText(engine),
      };
    },
  }),
];
