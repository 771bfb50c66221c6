import type { Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { requireJob } from "../operations/lookup.js";
import { requireQueue } from "../records/queues.js";
import type { Call } from "./route.js";

/** The job that a route's path names, with its queue. */
export async function namedJob({
  engine,
  param,
}: Pick<Call, "engine" | "param">): Promise<Snapshot & { queue: Queue }> {
  const queue = await requireQueue(engine, param("queue"));
  return { queue, ...(await requireJob(engine, queue, param("id"))) };
}
