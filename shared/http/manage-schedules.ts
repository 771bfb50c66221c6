/** The operator's routes for schedules. */
import { z } from "zod";
import { Refusal } from "../base/errors.js";
import { Label } from "../enqueue/new-job.js";
import {
  pauseSchedule,
  putSchedule,
  removeSchedule,
  runSchedule,
  unknownSchedule,
} from "../features/schedules/manage.js";
import { findSchedule, listSchedules } from "../features/schedules/status.js";
import { ScheduleOptions } from "../model/schedule.js";
import { QueueName } from "../model/settings.js";
import { requireQueue } from "../records/queues.js";
import { json } from "./replies.js";
import { route, type Call, type Route } from "./route.js";

const Named = z.object({ name: Label.describe("The schedule's name, in any script") });

/** The host alters `%` and `/` in a path, so a name that has them must go in the query. */
function routesAt(path: string, query: typeof Named | undefined): Route[] {
  const nameOf = (call: Call<z.infer<typeof Named>>): string => {
    const name = query ? call.query.name : call.param("name");
    if (query || !/[%/]/.test(name)) return name;
    throw new Refusal(
      "invalid_request",
      'A path cannot hold a name with "/" or "%". Use schedules?name= instead.',
    );
  };
  return [
    route({
      method: "PUT",
      path,
      summary: "Create or replace a schedule",
      query,
      body: ScheduleOptions.extend({ queue: QueueName }),
      replies: {
        200: ["The schedule is replaced", "Schedule"],
        201: ["The schedule is new", "Schedule"],
      },
      async handle(call) {
        const {
          engine,
          body: { queue, ...options },
        } = call;
        const { created, status } = await putSchedule(
          engine,
          await requireQueue(engine, queue),
          nameOf(call),
          options,
        );
        return json(created ? 201 : 200, status);
      },
    }),
    route({
      method: "PATCH",
      path,
      summary: "Pause or resume a schedule. The ticks of a pause are not made up",
      query,
      body: z.strictObject({ paused: z.boolean() }),
      replies: { 200: ["The schedule as changed", "Schedule"] },
      handle: async (call) =>
        json(200, await pauseSchedule(call.engine, nameOf(call), call.body.paused)),
    }),
    route({
      method: "POST",
      path: `${path}/run`,
      summary: "Make a schedule's job now. Each request makes another",
      query,
      replies: { 202: ["The new job", "Job"] },
      handle: async (call) => json(202, await runSchedule(call.engine, nameOf(call))),
    }),
    route({
      method: "DELETE",
      path,
      summary: "Remove a schedule",
      query,
      replies: { 200: ["The schedule is gone"] },
      async handle(call) {
        const name = nameOf(call);
        if (await removeSchedule(call.engine, name)) return json(200, { deleted: name });
        throw unknownSchedule(name);
      },
    }),
  ];
}

export const manageScheduleRoutes: Route[] = [
  route({
    method: "GET",
    path: "/manage/schedules",
    summary: "List the schedules, with their last and next ticks, or find one by its name",
    query: Named.partial().extend({
      cursor: z
        .string()
        .regex(/^[\da-f]{32}$/, "does not come from this route")
        .optional(),
    }),
    replies: { 200: ["A page of schedules", "Schedules"] },
    async handle({ engine, query: { name, cursor } }) {
      if (name === undefined) return json(200, await listSchedules(engine, cursor));
      return json(200, { schedules: [(await findSchedule(engine, name)) ?? []].flat() });
    },
  }),
  ...routesAt("/manage/schedules", Named),
  ...routesAt("/manage/schedules/:name", undefined),
];
