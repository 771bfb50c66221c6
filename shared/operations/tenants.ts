import { all } from "../base/tasks.js";
import { isoTime } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { Tenants } from "../model/api.js";
import { NO_TENANT, tenantIdOf } from "../model/lanes.js";
import type { Queue } from "../model/queue.js";
import { visitRows } from "../records/indexes.js";
import { idOf, indexRange, laneOf, readJobs } from "../records/rows.js";

const MOST_TENANTS = 20;

/** In each index. */
const MOST_JOBS = 20_000;

/** The tenants with the most unfinished jobs, from a bounded read of the indexes. */
export async function busiestTenants(engine: Engine, queue: Queue): Promise<Tenants> {
  const asOf = isoTime(engine.clock.now());
  if (!queue.record.hasLanes) return { tenants: [], partial: false, asOf };
  const counts = new Map<string, { jobId: string; queued: number; running: number }>();
  const reads = (["queued", "blocked", "waiting", "running"] as const).map((index) =>
    visitRows(engine, queue, indexRange(index), MOST_JOBS, (row) => {
      if (row.fields.state === "dead") return;
      const tenantId = tenantIdOf(laneOf(row));
      const jobs = counts.get(tenantId) ?? { jobId: idOf(row), queued: 0, running: 0 };
      jobs[index === "running" ? index : "queued"]++;
      counts.set(tenantId, jobs);
    }),
  );
  const isCapped = (await all(reads)).some((seen) => seen > MOST_JOBS);
  const busiest = [...counts]
    .sort(([, a], [, b]) => b.queued + b.running - a.queued - a.running)
    .slice(0, MOST_TENANTS);
  // An index row holds only a hash of the tenant, so its name comes from one of its jobs.
  const named = busiest.map(async ([tenantId, { jobId, ...jobs }]) => {
    if (tenantId === NO_TENANT) return [jobs];
    return (await readJobs(engine, queue, [jobId])).map(({ job }) => ({
      tenant: job.tenant,
      ...jobs,
    }));
  });
  const tenants = (await all(named)).flat();
  return { tenants, partial: isCapped || tenants.length < counts.size, asOf };
}
