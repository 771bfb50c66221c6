/** What storage is asked for when there is little or nothing to do. */
import { randomUUID } from "node:crypto";
import { until } from "../support/wait.js";
import { dollars, figure, percentile } from "./report.js";
import { inParallel, runJobs, withRig, type Instance, type Rig } from "./rig.js";

const MINUTE_MS = 60_000;
const range = (length: number) => Array.from({ length }, (_, i) => i);

export const life = () =>
  withRig(async (rig) => {
    const instance = await rig.start("quayside", { env: { RETENTION_SECONDS: "0" } });
    await runJobs(rig, [instance], 1, () => instance.single());
    await instance.api.sweep();
    const run = await runJobs(rig, [instance], 2000, () => instance.batch(2000, { keyed: true }));
    let removed = 0;
    const removal = await rig.metered(async () => ({ removed } = await instance.api.sweep()));
    if (removed !== 2000) throw new Error(`One sweep removed ${removed} of 2,000 jobs.`);
    figure("running: storage requests a job", run.requests);
    figure("removing: storage requests a job", removal.requests / removed);
    figure("in all: storage requests a job", run.requests + removal.requests / removed, {
      most: 0.35,
    });
    figure(
      "in all: storage $ for a million jobs",
      dollars(run, 1e6) + dollars(removal, 1e6 / removed),
    );
  });

/** Lets minutes pass. Each has what the timer does when deployed: a sweep, and every queue's status. */
async function passMinutes(rig: Rig, { api }: Instance, count: number) {
  for (let minute = 0; minute < count; minute++) {
    await api.post("/skip", MINUTE_MS);
    await api.sweep();
    await until(async () => (await rig.messages("quayside-quayside")) === 0, { timeout: 600_000 });
    await api.get("/manage/queues");
  }
}

const QUEUES = 200;

export const idleQueues = () =>
  withRig(async (rig) => {
    const instance = await rig.start("cost", { eager: true });
    const { api } = instance;
    const names = range(QUEUES).map((n) => `queue${n}`);
    const unmade = [...names];
    await inParallel(QUEUES, 8, async () => {
      const name = unmade.pop();
      await api.put(`/manage/queues/${name}`, { kind: "pull" });
      await api.post(
        `/queues/${name}/batch`,
        range(10).map((n) => ({ data: n, key: `k${n}` })),
      );
      const { jobs } = (await api.post(`/consume/${name}/receive`, { max: 10 })).body;
      for (const [i, { receipt }] of jobs.entries())
        await (i === 0
          ? api.post(`/consume/${name}/fail`, { receipt, error: "No.", permanent: true })
          : api.post(`/consume/${name}/finish`, { receipt }));
    });
    for (const [i, name] of names.entries())
      await api.put(`/manage/topics/${i < 2 ? "few" : "many"}/bindings/${name}`, {
        patterns: ["#"],
      });
    await passMinutes(rig, instance, 3);
    const hour = await rig.metered(() => passMinutes(rig, instance, 60));
    figure("table requests a minute for each queue", hour.table / 60 / QUEUES, { most: 3 });

    let queues;
    const list = await rig.metered(
      async () => ({ queues } = (await api.get("/manage/queues")).body),
    );
    const wrong = queues.filter(
      ({ name, counts }) => name !== "noop" && (counts.done !== 9 || counts.dead !== 1),
    );
    figure("queues whose counts are wrong", wrong.length, { most: 0 });
    figure("GET /manage/queues: table requests a queue", list.table / QUEUES, { most: 3 });
    const metrics = await rig.metered(() => api.get("/manage/metrics"));
    figure("metrics: table requests a queue", metrics.table / QUEUES, { most: 3 });
    await api.post("/topics/few", {});
    const publish = await rig.metered(() => api.post("/topics/few", {}));
    // The topic's row, and for each queue its record, its job and its notice to consumers.
    figure("a publish to two of them: table requests", publish.table, { most: 7 });
  });

export const busyQueue = () =>
  withRig(async (rig) => {
    const instance = await rig.start("cost");
    const { api } = instance;
    await api.patch("/manage/queues/noop", { paused: true });
    await api.get("/manage/queues");
    let sent = 0;
    for (const count of [2000, 23_000]) {
      for (let left = count; left > 0; left -= 1000) await instance.batch(1000, { keyed: true });
      sent += count;
      for (const path of ["/manage/queues", "/manage/metrics"]) {
        const reads = [];
        for (let i = 0; i < 3; i++) reads.push((await rig.metered(() => api.get(path))).table);
        figure(`${sent} waiting: table requests for ${path}`, percentile(reads, 0.5), { most: 40 });
      }
      const { counts } = (await api.get("/manage/queues/noop")).body;
      figure(`${sent} waiting: the count's error`, Math.abs(counts.queued - sent), { most: 0 });
    }
  });

/** What the sweep adds to a job that comes to an idle queue, until it is idle again and the job is gone. */
export const loneJob = () =>
  withRig(async (rig) => {
    const instance = await rig.start("cost", { eager: true });
    const pass = async (minutes: number) =>
      (await rig.metered(() => passMinutes(rig, instance, minutes))).table;
    await pass(6);
    const idle = await pass(4);
    const job = await runJobs(rig, [instance], 1, () => instance.single());
    figure("an idle app: table requests a minute", idle / 4);
    figure("the job itself: table requests", job.table);
    figure("the next sweeps: further table requests", (await pass(4)) - idle);
  });

const DELAYED = 10_000;
const SPREAD_MS = 100_000;

export const delayed = () =>
  withRig(async (rig) => {
    const instance = await rig.start("cost");
    const { api } = instance;
    const skip = async (ms: number) => (await api.post("/skip", ms)).body;
    const first = (await skip(0)) + 24 * 60 * MINUTE_MS;
    // Each has a time of its own, so none would share a message with another.
    const items = range(DELAYED).map((n) => {
      const dueAt = first + (n * SPREAD_MS) / DELAYED;
      return { data: { dueAt }, key: randomUUID(), runAt: new Date(dueAt) };
    });
    await api.post("/queues/noop/batch", items);
    await passMinutes(rig, instance, 3);
    await skip(first - 4 * MINUTE_MS - (await skip(0)));
    await passMinutes(rig, instance, 1);
    figure("messages three minutes before the first is due", await rig.messages("quayside-noop"), {
      most: 0,
    });

    // From here on time passes for real, since a hidden message keeps to Azurite's clock.
    let sweepAt = first - 2 * MINUTE_MS;
    await skip(sweepAt - (await skip(0)));
    let most = 0;
    const hasAllRun = async () => {
      if ((await skip(0)) >= sweepAt) {
        sweepAt += MINUTE_MS;
        await api.sweep();
      }
      most = Math.max(most, await rig.messages("quayside-noop"));
      return (await instance.usage()).runs >= DELAYED;
    };
    await until(hasAllRun, { timeout: 600_000, interval: 1000 });
    const lateMs = (await instance.runs()).map(([dueAt, startedAt]) => startedAt - dueAt);
    figure("most messages at once after that", most);
    figure("seconds late, p50", percentile(lateMs, 0.5) / 1000, { least: 0 });
    figure("seconds late, worst", Math.max(...lateMs) / 1000, { most: 3 });
  });
