import { setTimeout as sleep } from "node:timers/promises";
import { groupBy } from "../../shared/base/tasks.js";
import { until } from "../support/wait.js";
import { figure, medians } from "./report.js";
import { runJobs, withRig, type Instance, type Rig } from "./rig.js";

const SIZE = 500;
const ROUNDS = 3;

/** The app's `seconds`, and its host's `maxPollingInterval`. */
const WAIT_SECONDS = 2;
const POLL_SECONDS = 2;

const callsOf = (runs) => [...groupBy(runs, (run) => run[3]).values()];

/** `work` gets a new Azurite and a warm instance, since Azurite slows as its table grows. */
const withInstance = <T>(isBatched: boolean, work: (rig: Rig, instance: Instance) => Promise<T>) =>
  withRig(async (rig) => {
    const instance = await rig.start("quayside", { env: isBatched ? { BATCHED: "1" } : {} });
    await runJobs(rig, [instance], SIZE, () => instance.batch(SIZE));
    return work(rig, instance);
  });

async function backlog(count = 20_000) {
  const measure = (isBatched: boolean) =>
    withInstance(isBatched, async (rig, instance) => {
      const result = await runJobs(rig, [instance], count, () => instance.batch(count));
      const calls = callsOf(result.runs);
      return {
        ...result,
        full: calls.filter(({ length }) => length === SIZE).length / calls.length,
      };
    });
  const rounds = [];
  while (rounds.length < ROUNDS) rounds.push([await measure(false), await measure(true)]);
  const [plain, batched] = [0, 1].map((i) => medians(rounds.map((round) => round[i])));
  figure("20,000: % of calls that are full", 100 * batched.full, { least: 90 });
  figure("20,000: storage requests a job", batched.requests, { most: 0.3 });
  figure("20,000: jobs/s in a plain queue", plain.perSecond);
  figure("20,000: times that", batched.perSecond / plain.perSecond, { least: 1 });
  figure("20,000: worker CPU a job, times a plain queue's", batched.cpuMs / plain.cpuMs);
  figure("20,000: worker's peak MB", batched.peakMb);
}

async function stream(rig: Rig, instance: Instance, seconds = 20) {
  const { runs } = await runJobs(rig, [instance], 100 * seconds, async () => {
    const [start, sends] = [Date.now(), []];
    while (sends.length < 100 * seconds) {
      sends.push(instance.single());
      await sleep(Math.max(0, start + 10 * sends.length - Date.now()));
    }
    await Promise.all(sends);
  });
  const longestMs = Math.max(...runs.map(([sentAt, startedAt]) => startedAt - sentAt));
  figure("100 sends a second: calls a second", callsOf(runs).length / seconds, { most: 1 });
  figure("100 sends a second: longest wait, s", longestMs / 1000, {
    most: WAIT_SECONDS + POLL_SECONDS,
  });
}

async function oneBad(_: Rig, instance: Instance) {
  const { api } = instance;
  const items = Array.from({ length: SIZE }, (_, n) => ({ data: { fail: n === 321 } }));
  const [start, before] = [Date.now(), instance.outcomes()];
  const { jobs } = (await api.post("/queues/noop/batch", items)).body;
  await until(() => instance.outcomes() - before >= SIZE);
  const seconds = (Date.now() - start) / 1000;
  const ended = [];
  for (const { id } of jobs) ended.push(await api.job("noop", id));
  const unharmed = ended.filter((job) => job.state === "done" && job.attempt === 1);
  figure("one bad job: dead letters", (await api.counts("noop")).dead, { least: 1, most: 1 });
  figure("one bad job: others done in their first attempt", unharmed.length, { least: SIZE - 1 });
  figure("one bad job: calls", callsOf(await instance.runs()).length, { most: 25 });
  figure("one bad job: s until all have ended", seconds);
}

export async function batchHandlers() {
  await backlog();
  await withInstance(true, stream);
  await withInstance(true, oneBad);
}
