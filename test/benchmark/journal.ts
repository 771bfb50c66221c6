/**
 * What steps and long loops cost, on the memory store and a manual clock. The requests are all that
 * the engine makes, without the host's own for its messages. ROUNDS shortens the longest loop.
 */
import { defineQueue } from "../../shared/memory/index.js";
import { range } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { figure, percentile } from "./report.js";

const LONG_ROUNDS = Number(process.env.ROUNDS ?? 5000);
const [KB, TEN_KB] = ["x".repeat(1000), "x".repeat(10_000)];
const ROUND_SECONDS = 30;

/** What these took when all of a job's steps were in its row. The journal may add nothing. */
const BEFORE = { noSteps: 5, oneStep: 6, eachStep: 1 };

const LOOPS = {
  "a child of 1 KB": { round: (job) => job.run("child", "kids", {}) },
  "a step of 10 KB and a sleep": {
    round: (job) => job.step("fetch", () => TEN_KB).then(() => job.sleep("nap", ROUND_SECONDS)),
  },
  "an event of 1 KB": {
    round: (job) => job.waitForEvent("file"),
    send: (api, id, n) =>
      api.post(`/queues/work/jobs/${id}/events/file`, { KB }, { "idempotency-key": `${n}` }),
  },
};

/** An app whose requests are counted. While `isCold()`, each run is on a new instance. */
function appOf(handler, isCold = () => false) {
  const kids = defineQueue({ name: "kids", handler: () => KB });
  const app = memoryApp({ queues: [kids] });
  let requests = 0;
  const counted = (service) =>
    new Proxy(service, {
      get:
        (target, name) =>
        (...values) => (requests++, target[name](...values)),
    });
  const { table, blobs, queue } = app.store;
  const store = {
    table: counted(table),
    blobs: counted(blobs),
    queue: (name) => counted(queue(name)),
  };

  function deploy() {
    let isReplaced = false;
    function run(job) {
      if (isReplaced) throw new Error("An instance that was replaced has run the job again.");
      if ((isReplaced = isCold())) deploy();
      return handler(job);
    }
    app.deploy(
      { queues: [defineQueue({ name: "work", handler: run, attempts: 1 }), kids] },
      { store },
    );
  }
  deploy();
  app.listen();

  /** Runs one job for so many rounds of time, and gives its requests. `send` is called in each. */
  return async function requestsOf(data, rounds = 1, send?) {
    const before = requests;
    const { id } = (await app.api.post("/queues/work/jobs", data)).body;
    for (const n of range(rounds)) {
      await app.clock.advance(1000);
      await send?.(app.api, id, n);
      await app.clock.advance(ROUND_SECONDS * 1000);
    }
    const used = requests - before;
    const { state, errors } = await app.api.job("work", id);
    if (state !== "done") throw new Error(`The job is ${state}. ${errors.at(-1)?.message ?? ""}`);
    return used;
  };
}

async function plainJobs() {
  const requestsOf = appOf(async (job) => {
    for (const n of range(job.data.steps)) await job.step(`step ${n}`, () => n);
  });
  // The first job also finds its queue.
  await requestsOf({ steps: 0 });
  const requests = [];
  for (const steps of [0, 1, 101]) requests.push(await requestsOf({ steps }));
  const [none, one, many] = requests;
  figure("a job with no steps: requests", none, { most: BEFORE.noSteps });
  figure("a job with one step: requests", one, { most: BEFORE.oneStep });
  figure("each of 100 more steps: requests", (many - one) / 100, { most: BEFORE.eachStep });
}

async function extras() {
  const requestsOf = appOf(async (job) => {
    const { lines = 0, hasStep, hasUndo } = job.data;
    for (const n of range(lines)) job.log("line", n);
    if (hasStep) await job.step("charge", () => 1, hasUndo && { undo() {} });
  });
  await requestsOf({});
  const more = async (plain, extra) =>
    (await requestsOf({ ...plain, ...extra })) - (await requestsOf(plain));
  figure("a job that logs ten lines: requests more", await more({}, { lines: 10 }), { most: 0 });
  const forUndo = await more({ hasStep: true }, { hasUndo: true });
  figure("a step whose undo never runs: requests more", forUndo, { most: 1 });
}

async function loop(title, { round, send = undefined }, isCold) {
  const handler = async (job) => {
    for (let n = 0; n < job.data.rounds; n++) await round(job);
  };
  const name = `${title}, ${isCold ? "cold" : "warm"}`;
  const both = [];
  for (const rounds of [30, 300]) {
    both.push((await appOf(handler, () => isCold)({ rounds }, rounds, send)) / rounds);
    figure(`${name}: requests a round of ${rounds}`, both.at(-1));
  }
  figure(`${name}: larger / smaller`, Math.max(...both) / Math.min(...both), { most: 1.3 });
}

/** The last 40 runs are timed: 20 on the warm instance, and 20 on new ones. */
async function longLoop() {
  const cpuMs = [];
  async function handler(job) {
    const { user, system } = process.cpuUsage();
    cpuMs.push((user + system) / 1000);
    for (let n = 0; n < LONG_ROUNDS; n++) {
      await job.step("poll", () => n);
      await job.sleep("nap", ROUND_SECONDS);
    }
  }
  await appOf(handler, () => cpuMs.length >= LONG_ROUNDS - 20)({}, LONG_ROUNDS);
  const each = cpuMs.slice(1).map((ms, n) => ms - cpuMs[n]);
  const name = `${LONG_ROUNDS.toLocaleString("en")} rounds of a step and a sleep`;
  figure(`${name}: runs until done`, cpuMs.length);
  figure("a late resume, warm: ms of CPU", percentile(each.slice(-40, -20), 0.5), { most: 200 });
  figure("a late resume, cold: ms of CPU", percentile(each.slice(-20), 0.5), { most: 200 });
}

export async function journal() {
  await plainJobs();
  await extras();
  for (const [title, rounds] of Object.entries(LOOPS))
    for (const isCold of [false, true]) await loop(title, rounds, isCold);
  await longLoop();
}
