/** Finds the job that a caller names, by its id or by the labels that it was sent with. */
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { Label } from "../enqueue/new-job.js";
import type { JobRef } from "../model/definition.js";
import type { Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { findByKey, requireJob } from "../operations/lookup.js";

const Keyed = z.strictObject({ key: Label, orderKey: Label.optional(), tenant: Label.optional() });

export async function requireJobRef(engine: Engine, queue: Queue, job: JobRef): Promise<Snapshot> {
  if (typeof job === "string") return requireJob(engine, queue, job);
  const { key, ...labels } = checked(Keyed, job);
  const known = await findByKey(engine, queue, key, labels);
  if (known) return known;
  throw new Refusal(
    "unknown_job",
    `The queue "${queue.name}" has no job with the key ${quote(key)}. ` +
      "If it was sent with an orderKey or a tenant, give those too.",
  );
}
