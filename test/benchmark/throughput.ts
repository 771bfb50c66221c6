import { dollars, figure, medians } from "./report.js";
import { inParallel, runJobs, withRig, type Instance, type Rig } from "./rig.js";

const ROUNDS = 5;

type Work = (instance: Instance, count: number, keyed: boolean) => Promise<unknown>;
const singly: Work = (instance, count, keyed) =>
  inParallel(count, 24, () => instance.single(keyed));
const inBatch: Work = (instance, count, keyed) => instance.batch(count, { keyed });

interface Targets {
  timesBare: number;
  requests: number;
  cpuMs?: number;
  /** These two are as multiples of what 0.1.0 does. */
  cpuShare?: number;
  speedShare?: number;
}

/**
 * The apps, warmed up and taking turns. Version 0.1.0 has an Azurite of its own, or it would take
 * the other's wake-ups, and its polling would count among the other's requests.
 */
async function compare(rig: Rig, oldRig: Rig, work: Work, count: number, targets: Targets) {
  const bare = await rig.start("bare", { eager: true });
  const ours = await rig.start("quayside", { eager: true });
  const old = await oldRig.start("0.1.0", { eager: true });
  const measure = async (on: Rig, instance: Instance, keyed: boolean) => {
    await on.dropTable();
    // The first job creates the storage.
    await runJobs(on, [instance], 1, () => instance.single());
    return runJobs(on, [instance], count, () => work(instance, count, keyed));
  };
  const rounds = [];
  for (let round = 0; round <= ROUNDS; round++) {
    rounds.push([
      await measure(rig, bare, false),
      await measure(rig, ours, false),
      await measure(oldRig, old, false),
      await measure(rig, ours, true),
      await measure(oldRig, old, true),
    ]);
  }
  const column = (i: number) => medians(rounds.slice(1).map((round) => round[i]!));
  const base = column(0);
  figure("bare app: jobs/s", base.perSecond);
  figure("bare app: storage requests a job", base.requests);
  figure("bare app: worker CPU ms a job", base.cpuMs);
  figure("bare app: storage $ for a million jobs", dollars(base, 1e6));
  ["without keys", "with keys"].forEach((name, i) => {
    const [result, before] = [column(1 + 2 * i), column(2 + 2 * i)];
    figure(`${name}: jobs/s`, result.perSecond);
    figure(`${name}: times the bare app`, result.perSecond / base.perSecond, {
      least: targets.timesBare,
    });
    figure(`${name}: times 0.1.0`, result.perSecond / before.perSecond, {
      least: targets.speedShare,
    });
    figure(`${name}: storage requests a job`, result.requests, { most: targets.requests });
    figure(`${name}: worker CPU ms a job`, result.cpuMs, { most: targets.cpuMs });
    figure(`${name}: the same for 0.1.0`, before.cpuMs);
    figure(`${name}: CPU a job, times that of 0.1.0`, result.cpuMs / before.cpuMs, {
      most: targets.cpuShare,
    });
    figure(`${name}: storage $ for a million jobs`, dollars(result, 1e6));
  });
}

const compared = (work: Work, count: number, targets: Targets) => () =>
  withRig((rig) => withRig((oldRig) => compare(rig, oldRig, work, count, targets)));

export const singles = compared(singly, 1000, { timesBare: 0.6, requests: 5.5, cpuShare: 0.666 });
export const batch = compared(inBatch, 2000, {
  timesBare: 3,
  requests: 0.4,
  cpuMs: 0.35,
  speedShare: 1,
});

/** A keyed batch on a new Azurite, and then what an operator's reads cost with that history. */
const withHistory = (count: number) =>
  withRig(async (rig) => {
    const instance = await rig.start("quayside");
    const { api } = instance;
    await runJobs(rig, [instance], 200, () => instance.batch(200, { data: { fail: true } }));
    const result = await runJobs(rig, [instance], count, () =>
      instance.batch(count, { keyed: true }),
    );
    const [{ id }] = (await api.get("/manage/queues/noop/jobs?state=done&limit=1")).body.jobs;
    await api.sweep();
    const cheapest = async (call: () => Promise<unknown>) => {
      // The host's polling and the settings cache can only add to a count.
      const counts = [];
      for (let i = 0; i < 5; i++) counts.push(await rig.metered(call));
      return counts.sort((a, b) => a.requests - b.requests)[0]!;
    };
    const reads = {
      "a job's status": await cheapest(() => api.get(`/queues/noop/jobs/${id}`)),
      "a queue's status": await cheapest(() => api.get("/manage/queues/noop")),
      "a page of 50 dead letters": await cheapest(() =>
        api.get("/manage/queues/noop/jobs?state=dead"),
      ),
      "an idle sweep": await cheapest(() => api.sweep()),
    };
    return { ...result, reads };
  });

export async function scale() {
  const [small, large] = [await withHistory(2000), await withHistory(20_000)];
  figure("20,000: jobs/s", large.perSecond);
  figure("20,000: storage requests a job", large.requests);
  figure("20,000: requests a job, times those at 2,000", large.requests / small.requests, {
    most: 1.3,
  });
  figure("20,000: worker CPU ms a job", large.cpuMs);
  figure("20,000: CPU a job, times that at 2,000", large.cpuMs / small.cpuMs, { most: 1.3 });
  figure("20,000: worker's peak MB", large.peakMb, { most: 300 });
  for (const [name, few] of Object.entries(small.reads)) {
    const many = large.reads[name];
    figure(`${name}: table requests at 2,000`, few.table);
    figure(`${name}: table requests at 20,000`, many.table, { most: few.table });
    figure(`${name}: bytes read, times those at 2,000`, many.bytes / few.bytes, { most: 1.2 });
  }
}

export const retention = () =>
  withRig(async (rig) => {
    const instance = await rig.start("quayside", { env: { RETENTION_SECONDS: "0" } });
    await runJobs(rig, [instance], 2000, () => instance.batch(2000, { keyed: true }));
    let removed = 0;
    const storage = await rig.metered(async () => ({ removed } = await instance.api.sweep()));
    if (removed !== 2000) throw new Error(`One sweep removed ${removed} of 2,000 jobs.`);
    figure("storage requests a job", storage.requests / removed);
    figure("storage $ for a million jobs", dollars(storage, 1e6 / removed));
  });
