import type { Grant } from "../model/limiter-rules.js";

export interface Stop {
  /** What stops the next job, if one cannot start yet. With `tenants`, each is at its own limit. With `call`, a batch handler's jobs wait for more. */
  stoppedBy?: "limiter" | "tenants" | "leader" | "workers" | "memory" | "pause" | "index" | "call";
  /** When that may have changed, where it is known. */
  retryAt?: number;
}

export function stopOf({ role, stop }: Grant): Stop {
  if (role === "follower") return { stoppedBy: "leader" };
  return stop ? { stoppedBy: "limiter", retryAt: stop.retryAt } : {};
}
