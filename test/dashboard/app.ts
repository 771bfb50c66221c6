import { z } from "zod";
import { defineLimit, defineQueue, PermanentError, RetryAfter } from "../../shared/memory/index.js";
import { useServedApp } from "../support/served-app.js";

const echo = defineQueue({
  name: "echo",
  schema: z.looseObject({ id: z.bigint() }),
  example: { id: 9007199254740993n },
  handler: (job) => job.data,
});

/** A job with an `error` dies of it at its first attempt, and succeeds when redriven. */
const orders = defineQueue({
  name: "orders",
  async handler({ data, attempt, step, progress }) {
    await step(data.step ?? "reserve", () => data);
    await progress(data);
    if (data.error && attempt === 1) throw new PermanentError(data.error);
    return data;
  },
});

const imports = defineQueue({
  name: "imports",
  handler({ data, attempt }) {
    if (attempt === 1) throw new PermanentError(data.error ?? "The database is away.");
  },
});

/** A job with `parts` runs each as a child, and then waits for an approval. A part may die. */
const reports = defineQueue({
  name: "reports",
  concurrency: 4,
  async handler({ data, attempt, runMany, waitForEvent }) {
    if (data?.error && attempt === 1) throw new PermanentError(data.error);
    if (!data?.parts) return;
    await runMany(
      data.name ?? "parts",
      "reports",
      data.parts.map((data) => ({ data })),
    );
    return waitForEvent("approval", { timeoutSeconds: 86_400 });
  },
});

let charges = 0;

/** It charges, and then dies unless the job has a postcode. A job with `later` puts itself off. */
const parcels = defineQueue({
  name: "parcels",
  schema: z.looseObject({ postcode: z.string() }),
  async handler({ data, step }) {
    if (data.later) throw new RetryAfter(data.later);
    const charge = await step("charge", () => ++charges);
    await step("label", () => {
      if (!/^\d{4}$/.test(data.postcode)) throw new PermanentError("No such postcode.");
    });
    return charge;
  },
});

/** Its result is one that JSON cannot hold. */
const pings = defineQueue({ name: "pings", handler: () => ({ reply: new Response("pong") }) });

const CODE = {
  queues: [echo, imports, orders, parcels, pings, reports],
  limits: [
    defineLimit({ name: "provider", concurrency: 2, rate: { limit: 36_000, perSeconds: 3600 } }),
  ],
  topics: [{ name: "shop", bindings: [{ queue: "orders", patterns: ["order.*"] }] }],
  schedules: [{ name: "yearly", cron: "0 3 29 6 *", timeZone: "Europe/Oslo", queue: "reports" }],
};

/** Serves these queues for each test of a suite. */
export const useApp = () => useServedApp(() => ((charges = 0), CODE));

/**
 * It charges, and waits for an approval. Then it ships in two tries, and if both fail it releases the
 * stock and throws. `charge` names its first step, and `effects` gets all that it does.
 */
export function saga(effects: string[], { charge = "charge", isCarrierDown = false } = {}) {
  return defineQueue({
    name: "sagas",
    version: 2,
    events: { approval: z.any() },
    async handler(job) {
      await job.step(charge, () => job.step("card", () => void effects.push(charge)));
      await job.race({
        approved: job.waitForEvent("approval", { schema: z.object({ by: z.string() }) }),
        late: job.sleep("deadline", 86_400),
      });
      function ship() {
        if (isCarrierDown) throw new Error("The carrier is down.");
        effects.push("ship");
      }
      try {
        await job.step("ship", ship, { attempts: 2, backoffSeconds: 0 });
      } catch (error) {
        await job.step("release", () => void effects.push("release"));
        throw error;
      }
    },
  });
}

/**
 * It reserves and charges, each with an undo, and waits for an approval. Then it tries to ship, and
 * throws that failure after a further step. `bank.isDown` fails its refunds.
 */
export function checkout(effects: string[], bank = { isDown: false }) {
  const doing = (effect: string) => () => void effects.push(effect);
  function refund() {
    if (bank.isDown) throw new Error("The bank is <down>.");
    effects.push("refund");
  }
  return defineQueue({
    name: "sagas",
    attempts: 2,
    backoffSeconds: 0,
    events: { approval: z.any() },
    async handler(job) {
      await job.step("reserve", doing("reserve"), { undo: doing("release") });
      await job.step("charge", doing("charge"), { undo: refund });
      await job.waitForEvent("approval");
      try {
        await job.step("ship", () => Promise.reject(new Error("No carrier.")), { attempts: 1 });
      } catch (error) {
        await job.step("apologise", () => {});
        throw error;
      }
    },
  });
}

/** It waits for a payment for a day, and for a signature for an hour. */
export const twoWaits = defineQueue({
  name: "sagas",
  handler: (job) =>
    Promise.all([
      job.waitForEvent("paid", { timeoutSeconds: 86_400 }),
      job.waitForEvent("signed", { timeoutSeconds: 3600 }),
    ]),
});

/** It runs 200 reports, each in a wait of its own. Three of them die. */
export const fanOut = defineQueue({
  name: "sagas",
  async handler(job) {
    const run = (n: number) =>
      job.run(`page ${n}`, "orders", { error: n % 70 === 50 ? `No page ${n}.` : undefined });
    await Promise.allSettled(Array.from({ length: 200 }, (_, n) => run(n)));
  },
});

/** A job makes a step that has an undo, and runs a child. The child's own undo keeps failing. */
export const slowToUndo = defineQueue({
  name: "sagas",
  backoffSeconds: 600,
  async handler(job) {
    function undo() {
      if (job.data.isChild) throw new Error("The bank is down.");
    }
    await job.step("reserve", () => {}, { undo });
    await (job.data.isChild
      ? job.sleep("rest", 3600)
      : job.run("part", "sagas", { isChild: true }));
  },
});

/** It logs more lines than a job keeps. The last is in a step, and has markup. */
export const talker = defineQueue({
  name: "sagas",
  async handler(job) {
    for (let n = 0; n < 200; n++) job.log("line", n);
    await job.step("charge", () => job.log("<img src=x>\n\x1b[2J", "long".repeat(100)));
    await job.waitForEvent("approval");
  },
});

/** A batch handler that throws for any call that has a bad row. */
export const bulk = defineQueue({
  name: "bulk",
  batch: { size: 50 },
  attempts: 1,
  handler(jobs) {
    if (jobs.some(({ data }) => data.isBad)) throw new Error("A row is bad.");
  },
});

/** Deploys the usual code with this queue too. */
export const deployWith = ({ restart }, queue) =>
  restart({ ...CODE, queues: [...CODE.queues, queue] });

/** Deploys code with these queues too, and then without. Each keeps a done, a dead and two waiting jobs. */
export async function retire({ api, restart }, ...names: string[]) {
  const former = names.map((name) => defineQueue({ name, handler: orders.options.handler }));
  restart({ ...CODE, queues: [...CODE.queues, ...former] });
  for (const queue of names) {
    const send = async (query: string, data = {}) =>
      (await api.post(`/queues/${queue}/jobs?${query}`, data)).body.id;
    await api.ended(queue, await send("key=done"));
    await api.ended(queue, await send("key=dead", { error: "The ledger is closed." }));
    await send("key=first&delay=3600");
    await send("key=second&delay=3600");
  }
  await api.sweep();
  restart(CODE);
}
