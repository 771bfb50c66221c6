/** Jobs that start where they were made due, and a fan-out that must not. */
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../support/wait.js";
import { figure, medians } from "./report.js";
import { runJobs, withRig, type Instance, type Rig } from "./rig.js";

const ROUNDS = 15;

/** The medians of some rounds, each after a pause in which the instance forgets what it knew of a backlog. */
async function rounds(rig: Rig, work: () => Promise<number>) {
  const results = [];
  for (let round = 0; round < ROUNDS; round++) {
    await sleep(600);
    let ms = 0;
    const made = await rig.metered(async () => {
      ms = await work();
      // What follows the last line counts too.
      await sleep(100);
    });
    results.push({ ms, ...made });
  }
  return medians(results);
}

async function preferWait({ api }: Instance) {
  const began = performance.now();
  const { status } = await api.post("/queues/quick/jobs", {}, { prefer: "wait=10" });
  if (status !== 200) throw new Error(`The reply was ${status}.`);
  return performance.now() - began;
}

/** Sends a job, and gives the milliseconds that its flow logs. */
async function flow({ api, output }: Instance, queue: string, data: object) {
  const from = output().length;
  await api.post(`/queues/${queue}/jobs`, data);
  const logged = await until(() => /took (\d+) ms/.exec(output().slice(from)), { interval: 20 });
  return Number(logged[1]);
}

const onOne = () =>
  withRig(async (rig) => {
    const instance = await rig.start("waits");
    const waited = await rounds(rig, () => preferWait(instance));
    figure("Prefer: wait: median ms", waited.ms, { most: 40 });
    figure("Prefer: wait: writes", waited.writes, { most: 3 });
    figure("Prefer: wait: messages", waited.messages, { most: 0 });

    const alone = await rounds(rig, () => flow(instance, "in-turn", { children: 0 }));
    const parent = await rounds(rig, () => flow(instance, "in-turn", { children: 10 }));
    figure("ten children in turn: median ms", parent.ms, { most: 200 });
    const perChild = (name: string) => (parent[name] - alone[name]) / 10;
    figure("ten children in turn: requests a child", perChild("requests"), { most: 6 });
    figure("ten children in turn: writes a child", perChild("writes"));

    const chain = await rounds(rig, () => flow(instance, "chain", { left: 10 }));
    figure("ten follow-ups in a chain: median ms", chain.ms, { most: 200 });
  });

const fanOut = () =>
  withRig(async (rig) => {
    const instances = await Promise.all([1, 2, 3].map(() => rig.start("waits")));
    const { busy, requests } = await runJobs(rig, instances, 10_000, () =>
      instances[0]!.api.post("/queues/flows/jobs", { children: 10_000 }),
    );
    figure("a fan-out of 10,000: instances that ran children", busy, { least: 3 });
    figure("a fan-out of 10,000: requests a child", requests);
  });

export async function atOnce(part?: string) {
  if (part !== "fan-out") await onOne();
  if (part !== "one") await fanOut();
}
