export const JOB_STATES = ["queued", "running", "done", "dead", "cancelled"] as const;
