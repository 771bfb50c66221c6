import { sleep } from "../../shared/base/clock.js";
import { defineQueue } from "../../shared/memory/index.js";
import { memoryCluster } from "../support/memory-cluster.js";

export const numbers = (count: number) => Array.from({ length: count }, (_, n) => n);

export const aborted = (signal) =>
  new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

/** A handler that throws for the whole call if it has one of these jobs. */
export const refusing =
  (...bad) =>
  (jobs) => {
    if (jobs.some(({ data }) => bad.includes(data))) throw new Error("A row is bad.");
  };

/** The batch queue "rows" on instances in memory. `calls` has each call's data, start and end. */
export function startRows(options, { others = [], code = {}, ...settings } = {}) {
  const calls = [];
  const { handler = () => {}, workMs = 0, ...own } = options;
  const rows = defineQueue({
    name: "rows",
    batch: { size: 100 },
    ...own,
    async handler(jobs, context) {
      const call = { data: jobs.map(({ data }) => data), at: clock.now(), end: Infinity };
      calls.push(call);
      try {
        if (workMs) await sleep(clock, workMs);
        return await handler(jobs, context);
      } finally {
        call.end = clock.now();
      }
    },
  });
  const cluster = memoryCluster(
    { queues: [rows, ...others], ...code },
    { likeAzure: true, ...settings },
  );
  const { app, api, clock } = cluster;
  const pass = (seconds) => app.until(sleep(clock, seconds * 1000));
  return {
    ...cluster,
    rows,
    calls,
    pass,
    sizes: () => calls.map(({ data }) => data.length),
    /** Sends these values, each with the options that `optionsOf` gives it, and returns their ids. */
    async send(values, optionsOf?) {
      const { jobs } = await rows.sendMany(values.map((data) => ({ data, ...optionsOf?.(data) })));
      return jobs.map(({ id }) => id);
    },
    counts: () => api.counts("rows"),
    jobs: (ids) => Promise.all(ids.map((id) => api.job("rows", id))),
    /** Lets time pass, with a sweep every so often, until no job is left to run. */
    async drain(sweepSeconds = 60) {
      for (let second = 1; second < 7200; second++) {
        await clock.advance(1000);
        const { queued, running } = await api.counts("rows");
        if (queued + running === 0) return;
        if (second % sweepSeconds === 0) await app.until(api.sweep());
      }
      throw new Error("The queue did not drain.");
    },
  };
}
