/** Lets a route for one job find it by its key, for callers who have not kept its id. */
import { z } from "zod";
import { requireJobRef } from "../app/job-ref.js";
import { Label } from "../enqueue/new-job.js";
import { requireQueue } from "../records/queues.js";
import { route, type Route } from "./route.js";

const JobKey = z.object({
  jobKey: Label.describe("The key that the job was sent with"),
  orderKey: Label.optional().describe("The job's order key, if it has one"),
  tenant: Label.optional().describe("The job's tenant, if it has one"),
});

/** Gives the route with `by-key` in place of its `:id`, and then itself, since the first match wins. */
export function withKeyForm(byId: Route): Route[] {
  const byKey = route({
    ...byId,
    path: byId.path.replace(":id", "by-key"),
    summary: `${byId.summary}, finding the job by its key`,
    query: JobKey.extend(byId.query?.shape ?? {}) as typeof JobKey,
    async handle(call) {
      const { engine, param } = call;
      const { jobKey: key, orderKey, tenant } = call.query;
      const queue = await requireQueue(engine, param("queue"));
      const { job } = await requireJobRef(engine, queue, { key, orderKey, tenant });
      return byId.handle({ ...call, param: (name) => (name === "id" ? job.id : param(name)) });
    },
  });
  return [byKey, byId];
}
