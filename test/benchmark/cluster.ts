/** Limits, priorities and families on many instances. `cluster:rate:10` runs one row at one size. */
import { defineLimit } from "../../shared/memory/index.js";
import { mostInWindow } from "../support/downstream.js";
import { range, sum } from "../support/lists.js";
import { flexCluster, type FlexCluster, type Run } from "./cluster-rig.js";
import { figure, percentile } from "./report.js";

const SIZES = [1, 10, 40];

/** Starts a cluster, and lets it go idle. */
type Start = (queues: Record<string, object>) => Promise<FlexCluster>;

/** Jobs that take `ms` on average, and do not all end together. */
const jobs = (count: number, ms: number, more: (n: number) => object = () => ({})) =>
  range(count).map((n) => ({ data: { ms: ms * (0.8 + ((n * 7) % 11) / 25) }, ...more(n) }));

const startsOf = (runs: Run[]) => runs.map(({ start }) => start);
const groupsOf = (runs: Run[], field: "queue" | "tenant") =>
  [...new Set(runs.map((run) => run[field]))].map((name) =>
    runs.filter((run) => run[field] === name),
  );

function mostAtOnce(runs: Pick<Run, "start" | "end">[]) {
  const edges = runs.flatMap(({ start, end = Infinity }) => [
    { at: start, step: 1 },
    { at: end, step: -1 },
  ]);
  let open = 0;
  edges.sort((a, b) => a.at - b.at || a.step - b.step);
  return Math.max(...edges.map(({ step }) => (open += step)));
}

/** The percentage of `slots` that was in use from the first start to the last. */
function slotUse(runs: Run[], slots: number) {
  const last = runs.at(-1)!.start;
  const busy = sum(runs.map(({ start, end = last }) => Math.min(end, last) - start));
  return (100 * busy) / (slots * (last - runs[0]!.start));
}

const rateUse = (runs: Run[], perSecond: number) =>
  (100_000 * (runs.length - 1)) / (perSecond * (runs.at(-1)!.start - runs[0]!.start));

/** Waits for `count` jobs to end, and prints what each cost since the usage was last taken. */
async function drain(
  cluster: FlexCluster,
  count: number,
  most: { requests?: number; scanned?: number } = {},
) {
  if (!(await cluster.untilEnded(count)))
    figure("jobs started in 600 s", cluster.runs.length, { least: count });
  const { requests, hostRequests, scanned, conflicts } = cluster.takeUsage();
  figure("requests a job", requests / count, { most: most.requests });
  figure("  of which conflicts", conflicts / count);
  figure("  and the host's receives and deletes", hostRequests / count);
  figure("entities scanned a job", scanned / count, { most: most.scanned });
}

/** Sends high jobs once `after` others have started, and prints how long the first one waits. */
async function overtake(cluster: FlexCluster, queue: string, after: number, items: object[]) {
  await cluster.until(() => cluster.runs.length >= after);
  const sentAt = cluster.now();
  const high = items.map((item) => ({ ...item, priority: "high" }));
  await cluster.finish(cluster.batch(queue, high));
  let seen = 0;
  await cluster.until(() => {
    while (seen < cluster.runs.length && cluster.runs[seen]!.priority !== "high") seen++;
    return seen < cluster.runs.length;
  });
  figure("seconds until a high job starts", (cluster.now() - sentAt) / 1000, { most: 3 });
}

async function steady(start: Start) {
  const cluster = await start({ work: { concurrency: 20 } });
  const items = jobs(1500, 260);
  await cluster.stream(items.length, 50, (n) =>
    cluster.call("POST", "/queues/work/jobs", { ...items[n]!.data, sentAt: cluster.now() }),
  );
  await drain(cluster, items.length, { requests: 10 });
  const waits = cluster.runs.map(({ start, data }) => (start - data.sentAt) / 1000);
  figure("seconds that a job waits, at the median", percentile(waits, 0.5));
  figure("seconds that a job waits, at the 99th percentile", percentile(waits, 0.99), { most: 3 });
  figure("most at once", mostAtOnce(cluster.runs), { most: 20 });
}

async function backlog(start: Start, limits: object, tenants = 0) {
  const cluster = await start({ work: limits });
  const items = jobs(1500, 250, (n) => (tenants ? { tenant: `t${n % tenants}` } : {}));
  await cluster.finish(cluster.batch("work", items));
  await drain(cluster, items.length);
  return cluster.runs;
}

async function concurrency(start: Start) {
  const runs = await backlog(start, { concurrency: 20 });
  figure("% of the limit used", slotUse(runs, 20), { least: 85 });
  figure("most at once", mostAtOnce(runs), { most: 20 });
}

async function rate(start: Start) {
  const runs = await backlog(start, { rate: { limit: 50, perSeconds: 1 } });
  figure("% of the limit used", rateUse(runs, 50), { least: 85 });
  figure("most starts in 1 s", mostInWindow(startsOf(runs), 1000), { most: 50 });
}

async function perTenant(start: Start) {
  const runs = await backlog(start, { perTenant: { concurrency: 2 } }, 10);
  figure("% of the limit used", slotUse(runs, 20), { least: 85 });
  figure("most at once for a tenant", Math.max(...groupsOf(runs, "tenant").map(mostAtOnce)), {
    most: 2,
  });
}

const shared = (count: number) => async (start: Start) => {
  const sharedLimit = defineLimit({ name: "shared", concurrency: 8 });
  const names = range(count).map((n) => `work-${n}`);
  const cluster = await start(Object.fromEntries(names.map((name) => [name, { sharedLimit }])));
  const sentAt = cluster.now();
  await cluster.finish(
    Promise.all(names.map((name) => cluster.batch(name, jobs(1000 / count, 250)))),
  );
  await overtake(cluster, names.at(-1)!, 300, jobs(40, 250));
  await drain(cluster, 1040, { requests: 12 });
  const { runs } = cluster;
  figure("% of the limit used", slotUse(runs, 8), { least: 85 });
  figure("most at once", mostAtOnce(runs), { most: 8 });
  const isHigh = ({ priority }: Run) => priority === "high";
  const between = runs.findLastIndex(isHigh) - runs.findIndex(isHigh) + 1 - 40;
  figure("normal jobs that start among 40 high ones", between, { most: 8 });
  const gaps = groupsOf(runs, "queue").flatMap((own) =>
    own.map(({ start }, i) => start - (own[i - 1]?.start ?? sentAt)),
  );
  figure("most seconds that a queue goes without a start", Math.max(...gaps) / 1000, { most: 10 });
};

const accepted = (replies: { status: number }[]) =>
  replies.filter(({ status }) => status === 202).length;

const farFromFull = (perSecond: number) => async (start: Start) => {
  const count = 20 * perSecond;
  async function send(options: object) {
    const cluster = await start({ work: options });
    const replies = await cluster.stream(count, perSecond, () =>
      cluster.call("POST", "/queues/work/jobs", { ms: 50 }),
    );
    await cluster.untilEnded(accepted(replies));
    return { ...cluster.takeUsage(), refused: count - accepted(replies) };
  }
  const without = await send({});
  const { refused, requests, scanned } = await send({ maxLength: 100_000 });
  figure("sends refused", refused, { most: 0 });
  figure("requests a job without maxLength", without.requests / count);
  figure("more requests a job with it", (requests - without.requests) / count, { most: 1 });
  figure("more entities scanned a job", (scanned - without.scanned) / count, { most: 2 });
};

async function full(start: Start) {
  const cluster = await start({ work: { maxLength: 1000 } });
  const replies = await cluster.stream(2000, 200, () =>
    cluster.call("POST", "/queues/work/jobs?delay=3600", { ms: 0 }),
  );
  figure("sends accepted", accepted(replies), { least: 1000, most: 1000 });
  const { requests, scanned } = cluster.takeUsage();
  figure("requests a send", requests / replies.length);
  figure("entities scanned a send", scanned / replies.length);
}

const lanes = (laneOf: (n: number) => object) => async (start: Start) => {
  const cluster = await start({ work: {} });
  await cluster.finish(cluster.batch("work", jobs(10_000, 1000, laneOf)));
  await overtake(cluster, "work", 2500, jobs(1, 1000, laneOf));
  await drain(cluster, 10_001, { scanned: 10 });
  figure("jobs a second", rateUse(cluster.runs, 100));
};

async function children(start: Start) {
  let resumedAt;
  const handler = async (job) => {
    await job.runMany("all", "work", jobs(5000, 200));
    resumedAt = cluster.now();
  };
  const cluster = await start({ parent: { handler }, work: {} });
  await cluster.finish(cluster.call("POST", "/queues/parent/jobs", {}));
  await cluster.until(() => resumedAt !== undefined);
  await drain(cluster, 5000);
  const lastEnd = Math.max(...cluster.runs.map(({ end }) => end!));
  figure(
    "seconds from the first child's start to the last's end",
    (lastEnd - cluster.runs[0]!.start) / 1000,
  );
  figure("seconds from then until the parent goes on", (resumedAt - lastEnd) / 1000, { most: 3 });
}

async function dailyRate(start: Start) {
  async function kilobytesAfter(tenants: number) {
    const cluster = await start({
      work: { perTenant: { rate: { limit: 1, perSeconds: 86_400 } } },
    });
    const send = (tenant: string) =>
      cluster.call("POST", `/queues/work/jobs?tenant=${tenant}`, { ms: 50 });
    const items = jobs(tenants, 50, (n) => ({ tenant: `old-${n}` }));
    await cluster.finish(cluster.batch("work", items));
    await cluster.untilEnded(tenants);
    await cluster.pass(10);
    cluster.takeUsage();
    await cluster.stream(100, 5, (n) => send(`new-${n}`));
    await cluster.untilEnded(tenants + 100);
    const kilobytes = cluster.takeUsage().bytesRead / 1000 / 100;
    figure(`KB read a job, after ${tenants} tenants`, kilobytes);
    return { cluster, send, kilobytes };
  }
  const few = await kilobytesAfter(500);
  const { cluster, send, kilobytes } = await kilobytesAfter(5000);
  figure("the second, times the first", kilobytes / few.kilobytes, { most: 1.5 });
  await cluster.finish(send("old-0"));
  await cluster.pass(120);
  cluster.takeUsage();
  await cluster.pass(300);
  figure("requests a minute while one job is held", cluster.takeUsage().requests / 5, { most: 40 });
  figure("jobs started", cluster.runs.length, { least: 5100, most: 5100 });
}

async function resumed(start: Start) {
  const parents = new Map<string, Pick<Run, "start" | "end">>();
  let ended = 0;
  const handler = async (job) => {
    if (!parents.has(job.id)) parents.set(job.id, { start: cluster.now() });
    await job.run("child", "work", { ms: 50 });
    parents.get(job.id)!.end = cluster.now();
    ended++;
  };
  const cluster = await start({ parent: { handler, rate: { limit: 5, perSeconds: 1 } }, work: {} });
  await cluster.finish(cluster.batch("parent", jobs(150, 0)));
  await cluster.until(() => ended === 150);
  figure("parents that finished", ended, { least: 150 });
  figure("most parents begun and not finished", mostAtOnce([...parents.values()]), { most: 30 });
}

const ROWS: Record<string, [title: string, run: (start: Start) => Promise<void>]> = {
  steady: ["concurrency 20, and 50 jobs a second that need 13 slots", steady],
  concurrency: ["a backlog under concurrency 20", concurrency],
  rate: ["a backlog under a rate of 50 a second", rate],
  "per-tenant": ["a backlog of 10 tenants, each under concurrency 2", perTenant],
  "shared-2": ["a shared concurrency of 8 over 2 queues", shared(2)],
  "shared-20": ["a shared concurrency of 8 over 20 queues", shared(20)],
  "max-length": ["maxLength, far from full, at 200 sends a second", farFromFull(200)],
  "max-length-100": ["maxLength, far from full, at 100 sends a second", farFromFull(100)],
  full: ["2,000 sends, 200 a second, under a maxLength of 1,000", full],
  priorities: [
    "10,000 jobs of 1 s with two priorities",
    lanes((n) => ({ priority: n % 2 ? "low" : "normal" })),
  ],
  tenants: ["10,000 jobs of 1 s for 100 tenants", lanes((n) => ({ tenant: `t${n % 100}` }))],
  children: ["a parent of 5,000 children", children],
  "daily-rate": ["tenants under a rate of one job a day", dailyRate],
  resumed: ["150 parents under a rate of 5 a second, each with one child", resumed],
};

/** @param rows Their names, and `sizes` their numbers of instances, each joined by commas. */
export async function cluster(rows?: string, sizes?: string) {
  for (const name of rows ? rows.split(",") : Object.keys(ROWS)) {
    if (!Object.hasOwn(ROWS, name))
      throw new Error(`No row "${name}". There are: ${Object.keys(ROWS).join(", ")}.`);
    const [title, run] = ROWS[name]!;
    for (const size of sizes ? sizes.split(",").map(Number) : SIZES) {
      if (!Number.isInteger(size) || size < 1)
        throw new Error(`The sizes must be whole numbers from 1, not "${sizes}".`);
      console.log(` ${name}:${size}, ${title}`);
      const started: FlexCluster[] = [];
      await run(async (queues) => {
        const made = flexCluster(size, queues);
        started.push(made);
        await made.pass(10);
        made.takeUsage();
        return made;
      });
      const failures = started.flatMap((made) => made.failures);
      figure("errors that callers, triggers or the log saw", failures.length, { most: 0 });
      if (failures.length > 0) console.log(`    The first: ${failures[0]}`);
    }
  }
}
