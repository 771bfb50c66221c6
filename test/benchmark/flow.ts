import { setTimeout as sleep } from "node:timers/promises";
import { mostInWindow } from "../support/downstream.js";
import { figure } from "./report.js";
import { runJobs, withRig } from "./rig.js";

/** How long a change of settings takes to reach every instance. */
const SETTLE_MS = 2000;

export const flow = () =>
  withRig(async (rig) => {
    const instances = [
      await rig.start("quayside"),
      await rig.start("quayside"),
      await rig.start("quayside"),
    ];
    const [first] = instances as [(typeof instances)[0]];
    await runJobs(rig, instances, 300, () =>
      Promise.all(instances.map((instance) => instance.batch(100))),
    );

    const configure = async (limits: object) => {
      await first.api.patch("/manage/queues/noop", {
        concurrency: null,
        rate: null,
        paused: null,
        ...limits,
      });
    };
    /** The jobs reach the three instances in equal parts. */
    const submit = (count: number, data = {}) =>
      Promise.all(
        instances.map((instance, i) =>
          instance.batch(Math.floor((count + i) / instances.length), { data, keyed: true }),
        ),
      );
    const limited = async (limits: object, count: number, data = {}) => {
      await configure(limits);
      await sleep(SETTLE_MS);
      const result = await runJobs(rig, instances, count, () => submit(count, data));
      const starts = result.runs.map(([, startedAt]) => startedAt).sort((a, b) => a - b);
      return { ...result, starts };
    };

    const { starts } = await limited({ rate: { limit: 20, perSeconds: 1 } }, 600);
    const perSecond = ((starts.length - 1) * 1000) / (starts.at(-1)! - starts[0]!);
    figure("rate 20/s: % of the limit", (100 * perSecond) / 20, { least: 90 });
    figure("rate 20/s: most starts in 1 s", mostInWindow(starts, 1000), { most: 20 });
    figure("rate 20/s: most starts in 10 s", mostInWindow(starts, 10_000), { most: 200 });

    const slots = await limited({ concurrency: 4 }, 400, { workMs: 200 });
    const busyMs = slots.runs.reduce((total, [, start, end]) => total + end - start, 0);
    const spanMs = Math.max(...slots.runs.map(([, , end]) => end)) - slots.starts[0]!;
    const atOnce = slots.starts.map(
      (at) => slots.runs.filter(([, start, end]) => start <= at && at < end).length,
    );
    figure("concurrency 4, 200 ms jobs: % of slot time busy", (100 * busyMs) / (4 * spanMs), {
      least: 80,
    });
    figure("concurrency 4, 200 ms jobs: most at once", Math.max(...atOnce), { most: 4 });

    /** The whole backlog is parked before any of it runs, and the parking is counted. */
    const parked = async (count: number) => {
      await configure({ concurrency: 4, paused: true });
      await sleep(SETTLE_MS);
      return runJobs(rig, instances, count, async () => {
        await submit(count);
        await sleep(3000);
        await configure({ concurrency: 4 });
      });
    };
    const [shallow, deep] = [await parked(200), await parked(2000)];
    figure("concurrency 4, backlog 200: storage requests a job", shallow.requests);
    figure("concurrency 4, backlog 2,000: storage requests a job", deep.requests);
    figure("backlog 2,000: times backlog 200", deep.requests / shallow.requests, { most: 1.25 });
    // An instance's first jobs come with their rows, which saves a read that later ones need.
    for (const count of [200, 2000]) {
      const { requests } = await limited({ concurrency: 4 }, count);
      figure(`concurrency 4, ${count} run as they arrive: requests a job`, requests);
    }

    await limited({}, 3);
    const ordered = await runJobs(rig, instances, 500, () =>
      first.batch(500, { item: { orderKey: "one" } }),
    );
    figure("one order key: jobs/s", ordered.perSecond, { least: 10 });
    figure("one order key: storage requests a job", ordered.requests);
  });
