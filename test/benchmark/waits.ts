/** Jobs that wait, and schedules that are made at run time. */
import { setTimeout as sleep } from "node:timers/promises";
import { chunks } from "../../shared/base/tasks.js";
import { until } from "../support/wait.js";
import { figure } from "./report.js";
import { runJobs, withRig, type Instance, type Rig } from "./rig.js";

const range = (length: number) => Array.from({ length }, (_, n) => n);

const onOne = <T>(work: (instance: Instance, rig: Rig) => Promise<T>) =>
  withRig(async (rig) => {
    const instance = await rig.start("waits");
    await runJobs(rig, [instance], 1, () => instance.single());
    return work(instance, rig);
  });

const start = async ({ api }: Instance, data: object) =>
  (await api.post("/queues/flows/jobs", data)).body.id;

/** It reads the log until the job has ended, so that it makes no storage request meanwhile. */
async function resultOf(instance: Instance, id: string) {
  await until(() => instance.output().includes(`${id} done in`), {
    timeout: 600_000,
    interval: 100,
  });
  return async () => (await instance.api.job("flows", id)).result;
}

async function parentOf(count: number) {
  const plain = await onOne((instance, rig) =>
    runJobs(rig, [instance], count, () => instance.batch(count, { keyed: true })),
  );
  return onOne(async (instance, rig) => {
    let read;
    const { requests } = await rig.metered(
      async () => (read = await resultOf(instance, await start(instance, { children: count }))),
    );
    const { at, parentRuns } = await read();
    const { peakMb } = await instance.usage();
    const lastEnd = Math.max(...(await instance.runs()).map(([, , end]) => end));
    const name = `${count.toLocaleString("en")} children`;
    figure(`${name}: requests a child`, requests / count);
    figure(`${name}: those above a plain batch`, requests / count - plain.requests, { most: 0.6 });
    figure(`${name}: runs of the parent`, parentRuns, { most: 3 });
    figure(`${name}: worker's peak MB`, peakMb, { most: 400 });
    figure(`${name}: seconds from the last to the parent`, (at - lastEnd) / 1000, { most: 3 });
    return requests / count;
  });
}

export async function children() {
  const both = [await parentOf(1000), await parentOf(10_000)];
  figure("requests a child: the larger, times the smaller", Math.max(...both) / Math.min(...both), {
    most: 1.3,
  });
}

export const waits = () =>
  onOne(async (instance, rig) => {
    const { api } = instance;
    const delays = [];
    for (let round = 0; round < 3; round++) {
      const id = await start(instance, { event: "go" });
      // By then the host polls as rarely as it ever does.
      await sleep(8000 + 2000 * Math.random());
      const sentAt = Date.now();
      await api.post(`/queues/flows/jobs/${id}/events/go`);
      delays.push((await (await resultOf(instance, id))()).at - sentAt);
    }
    figure("seconds from an event to the next line, worst of 3", Math.max(...delays) / 1000, {
      most: 3,
    });

    const bytesEach = async (steps: number) =>
      (await rig.metered(async () => resultOf(instance, await start(instance, { steps }))))
        .written / steps;
    const [few, many] = [await bytesEach(50), await bytesEach(500)];
    figure("50 steps: bytes written a step", few);
    figure("500 steps: bytes written a step", many);
    figure("500 steps: times 50", many / few, { most: 2 });

    /** All that an idle app asks of the table in a minute is one sweep. The least of three leaves out its rarer work. */
    const sweepRequests = async () => {
      const counts = [];
      for (let i = 0; i < 3; i++) counts.push((await rig.metered(() => api.sweep())).table);
      return Math.min(...counts);
    };
    const betweenSweeps = async () => (await rig.metered(() => sleep(20_000))).table;
    const [none, noneBetween] = [await sweepRequests(), await betweenSweeps()];
    const items = range(10_000).map((n) => ({
      data: n % 2 ? { event: "go" } : { sleepSeconds: 86_400 },
    }));
    await api.post("/queues/flows/batch", items);
    await until(() => instance.output().match(/ waits for /g)!.length >= 10_003, {
      timeout: 600_000,
      interval: 1000,
    });
    await sleep(3000);
    figure("table requests of a sweep with none waiting", none);
    figure("the same with 10,000 waiting", await sweepRequests(), { most: none });
    figure("table requests in 20 s between sweeps, with none", noneBetween);
    figure("the same with 10,000 waiting", await betweenSweeps(), { most: noneBetween });
  });

export const schedules = () =>
  onOne(async (instance, rig) => {
    const { api } = instance;
    const make = (names: number[], cron: string) =>
      api.post(
        "/make-schedules",
        names.map((n) => ({ name: `${n}`, cron })),
      );
    await api.patch("/manage/queues/noop", { paused: true });
    const sweepRequests = async () => (
      await api.sweep(),
      (await rig.metered(() => api.sweep())).table
    );
    const none = await sweepRequests();
    await Promise.all(chunks(range(4900), 700).map((names) => make(names, "0 0 29 2 *")));
    figure("table requests of a sweep with no schedules", none);
    figure("the same with 4,900 that are not due", await sweepRequests(), { most: none });

    const tick = new Date(Date.now() + 15_000);
    const parts = [
      tick.getUTCSeconds(),
      tick.getUTCMinutes(),
      tick.getUTCHours(),
      tick.getUTCDate(),
      tick.getUTCMonth() + 1,
    ];
    await make(
      range(100).map((n) => 4900 + n),
      `${parts.join(" ")} *`,
    );
    await sleep(tick.getTime() - 2000 - Date.now());
    const { requests } = await rig.metered(() => sleep(12_000));
    figure("jobs made by 100 that are due", (await api.counts("noop")).queued, {
      least: 100,
      most: 100,
    });
    figure("requests for each, polling included", requests / 100, { most: 5 });
  });
