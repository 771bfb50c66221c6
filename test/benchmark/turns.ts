/**
 * Priorities, tenants, shared limits and debounce. Each piece of work gets three new instances.
 * They poll every 100 ms, or one would take all the messages of a short run before the others looked.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { mostInWindow } from "../support/downstream.js";
import { until } from "../support/wait.js";
import { figure } from "./report.js";
import { inParallel, runJobs, withRig, type Instance, type Rig } from "./rig.js";

const LIMITS = { "concurrency 16": { concurrency: 16 }, "no limit": {} };

const range = (length: number) => Array.from({ length }, (_, n) => n);

function onThree<T>(
  limits: object,
  work: (instances: Instance[], rig: Rig) => Promise<T>,
  env = {},
) {
  return withRig(async (rig) => {
    const instances = await Promise.all(
      range(3).map(() => rig.start("turns", { env, eager: true })),
    );
    if (Object.keys(limits).length > 0)
      await instances[0]!.api.patch("/manage/queues/noop", limits);
    try {
      return await work(instances, rig);
    } finally {
      await Promise.all(instances.map((instance) => instance.kill()));
    }
  });
}

async function post(instance: Instance, items: object[], queue = "noop") {
  const reply = await instance.api.post(`/queues/${queue}/batch`, items);
  if (reply.status !== 202) throw new Error(reply.text);
}

/** Sends `late` once a backlog of 10,000 is stored and running. Returns the runs that start after that. */
function behindBacklog(limits: object, options: object, late: object[]) {
  return onThree(limits, async (instances) => {
    const [first, second] = instances as [Instance, Instance];
    // The pause keeps the backlog whole while it is stored. Without a limit, its wake-ups are sent anew.
    await first.api.patch("/manage/queues/noop", { paused: true });
    await post(
      first,
      range(10_000).map(() => ({ data: { workMs: 200 }, ...options })),
    );
    await sleep(5000);
    await first.api.patch("/manage/queues/noop", { paused: false });
    await until(async () =>
      (await Promise.all(instances.map(({ usage }) => usage()))).some(({ runs }) => runs > 64),
    );
    const sentAt = Date.now();
    await post(
      second,
      late.map((item) => ({ data: { workMs: 200, label: "late" }, ...item })),
    );
    const runs = [];
    await until(
      async () => {
        runs.push(...(await Promise.all(instances.map((instance) => instance.runs()))).flat());
        return runs.filter(([, , , label]) => label).length === late.length;
      },
      { interval: 250, timeout: 300_000 },
    );
    const next = runs.filter(([, start]) => start >= sentAt).sort((a, b) => a[1] - b[1]);
    const last = next.findLastIndex(([, , , label]) => label);
    return {
      starts: last + 1,
      seconds: (next[last][1] - sentAt) / 1000,
      waiting: 10_000 - runs.length + next.length,
    };
  });
}

export async function priorities() {
  for (const [name, limits] of Object.entries(LIMITS)) {
    const { seconds, waiting } = await behindBacklog(limits, {}, [{ priority: "high" }]);
    figure(`${name}: jobs waiting when a high one is sent`, waiting);
    figure(`${name}: seconds until it starts`, seconds, { most: 3 });
  }
}

export async function tenants() {
  for (const [name, limits] of Object.entries(LIMITS)) {
    const late = range(50).map((n) => ({ tenant: `small-${n % 10}` }));
    const { starts, seconds } = await behindBacklog(limits, { tenant: "big" }, late);
    // Either figure may meet its target.
    figure(
      `${name}: starts until ten tenants' 50 have begun`,
      starts,
      seconds > 3 ? { most: 150 } : {},
    );
    figure(`${name}: seconds until then`, seconds, starts > 150 ? { most: 3 } : {});
  }
}

export async function perTenant() {
  const requestsWith = (count: number) =>
    onThree({ perTenant: { concurrency: 2 } }, async (instances, rig) => {
      const items = range(10 * count).map((n) => ({
        data: { workMs: 200 },
        tenant: `${Math.floor(n / 10)}`,
      }));
      const { requests, perSecond, busy } = await runJobs(rig, instances, items.length, () =>
        post(instances[0]!, items),
      );
      figure(`${count} tenants, perTenant: instances that ran jobs`, busy);
      figure(`${count} tenants, perTenant: jobs/s`, perSecond);
      figure(`${count} tenants, perTenant: storage requests a job`, requests, { most: 8 });
      return requests;
    });
  const both = [await requestsWith(100), await requestsWith(1000)];
  figure("the larger of the two, times the smaller", Math.max(...both) / Math.min(...both), {
    most: 1.3,
  });
}

export const sharing = () =>
  onThree(
    {},
    async (instances, rig) => {
      const submit = (label: string, i: number) =>
        post(
          instances[i]!,
          range(300).map(() => ({ data: { label } })),
          label,
        );
      const { runs, requests } = await runJobs(rig, instances, 600, () =>
        Promise.all(["first", "second"].map(submit)),
      );
      const starts = runs.sort((a, b) => a[1] - b[1]).map(([, start]) => start);
      figure("most starts in 1 s", mostInWindow(starts, 1000), { most: 20 });
      figure("% of the limit", (100 * 599 * 50) / (starts.at(-1)! - starts[0]!), { least: 90 });
      const firsts = runs.slice(0, 300).filter(([, , , label]) => label === "first").length;
      figure(
        "% of the first 300 starts for the queue with fewer",
        Math.min(firsts, 300 - firsts) / 3,
        { least: 40 },
      );
      figure("storage requests a job", requests);
    },
    { SHARING: "1" },
  );

export const debounce = () =>
  onThree({}, async (instances, rig) => {
    let keys = 0;
    const sendHundred = async (key = keys++) => {
      for (const n of range(100)) {
        const path = `/queues/noop/jobs?debounceKey=${key}&debounceSeconds=5&debounceMaxSeconds=600`;
        const reply = await instances[n % 3]!.api.post(path, { label: `${key} ${n}` });
        if (reply.status !== 202) throw new Error(reply.text);
      }
    };
    const { runs, requests } = await runJobs(rig, instances, 10, () =>
      inParallel(10, 10, sendHundred),
    );
    const { counts } = (await instances[0]!.api.get("/manage/queues/noop")).body;
    figure("jobs", counts.done + counts.queued + counts.running, { least: 10, most: 10 });
    figure(
      "runs with their key's last payload",
      runs.filter(([, , , label]) => label!.endsWith(" 99")).length,
      { least: 10 },
    );
    figure("storage requests a send", requests / 100);
  });
