import { dollars, figure, medians } from "./report.js";
import { inParallel, runJobs, withRig, type Instance, type Rig } from "./rig.js";

const ROUNDS = 5;

type Work = (instance: Instance, count: number, keyed: boolean) => Promise<unknown>;
const singly: Work = (instance, count, keyed) =>
  inParallel(count, 24, () => instance.single(keyed));
const inBatch: Work = (instance, count, keyed) => instance.batch(count, { keyed });

interface Targets {
  timesBare: number;
  /** Without keys, and with them. */
  requests: [number, number];
}

/** The apps take turns. Each figure is the median of the rounds after one to warm up. */
async function compare(rig: Rig, work: Work, count: number, targets: Targets) {
  const bare = await rig.start("bare", { eager: true });
  const ours = await rig.start("quayside", { eager: true });
  const turns = [
    [bare, false],
    [ours, false],
    [ours, true],
  ] as const;
  const results = turns.map(() => []);
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [i, [instance, keyed]] of turns.entries()) {
      await rig.emptyTable();
      // The first job creates the storage.
      await runJobs(rig, [instance], 1, () => instance.single());
      results[i]!.push(await runJobs(rig, [instance], count, () => work(instance, count, keyed)));
    }
  }
  const [base, ...own] = results.map((rounds) => medians(rounds.slice(1)));
  figure("bare app: jobs/s", base.perSecond);
  figure("bare app: storage requests a job", base.requests);
  figure("bare app: worker CPU ms a job", base.cpuMs);
  figure("bare app: storage $ for a million jobs", dollars(base, 1e6));
  own.forEach((result, i) => {
    const name = ["without keys", "with keys"][i];
    figure(`${name}: jobs/s`, result.perSecond);
    figure(`${name}: times the bare app`, result.perSecond / base.perSecond, {
      least: targets.timesBare,
    });
    figure(`${name}: storage requests a job`, result.requests, { most: targets.requests[i] });
    figure(`${name}: worker CPU ms a job`, result.cpuMs);
    figure(`${name}: storage $ for a million jobs`, dollars(result, 1e6));
  });
}

export const singles = () =>
  withRig((rig) => compare(rig, singly, 1000, { timesBare: 1, requests: [0.6, 1.4] }));
export const batch = () =>
  withRig((rig) => compare(rig, inBatch, 2000, { timesBare: 3, requests: [0.35, 0.35] }));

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
  figure("20,000: worker's peak MB", large.peakMb, { most: 400 });
  for (const [name, few] of Object.entries(small.reads)) {
    const many = large.reads[name];
    figure(`${name}: table requests at 2,000`, few.table);
    figure(`${name}: table requests at 20,000`, many.table, { most: few.table });
    figure(`${name}: bytes read, times those at 2,000`, many.bytes / few.bytes, { most: 1.2 });
  }
}
