import type { ApiRequest } from "./transport.js";

/** A job's id, or the labels that it was sent with. */
export type JobRef = string | { key: string; orderKey?: string; tenant?: string };

/** Where the requests about one job go. */
export function jobAddress(queue: string, job: JobRef): Pick<ApiRequest, "path" | "query"> {
  if (typeof job !== "object" || job === null) return { path: ["queues", queue, "jobs", job] };
  const { key, orderKey, tenant, ...others } = job;
  const [other] = Object.keys(others);
  // A misspelt label would name another job: the one that has the key and no such label.
  if (other !== undefined || key === undefined)
    throw new TypeError("Name a job by its id, or by { key, orderKey?, tenant? } and no more.");
  return { path: ["queues", queue, "jobs", "by-key"], query: { jobKey: key, orderKey, tenant } };
}
