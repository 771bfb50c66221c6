import { defineQueue, PermanentError } from "quayside";
import { z } from "zod";

/** Any object passes. List your own fields here, and a job without them is refused when sent. */
const Task = z.looseObject({ simulate: z.string().optional() });

export const tasks = defineQueue({
  name: "tasks",
  schema: Task,
  example: { hello: "world" },
  // The limit on one attempt. A caller who waits at least this long has the job run within its request.
  timeoutSeconds: 10,
  async handler(job) {
    // A step that has succeeded is skipped when the job is retried or redriven.
    const fields = await job.step("count", () => Object.keys(job.data).length);

    // Any other error would be retried, for about four hours.
    if (job.data.simulate === "failure" && job.attempt === 1) {
      throw new PermanentError("This failure is simulated. Redrive the job and it will succeed.");
    }
    return { fields };
  },
});
