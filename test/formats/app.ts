/** One app, which each release ran for its recording and today's code runs in the test. */
import { FLOWS } from "./flows.js";

/** Too large for a row. */
export const LARGE = "0123456789".repeat(7000);

/** The body and content type of a job of each kind. */
export const PAYLOADS = {
  json: ['{ "wei" : 12345678901234567890,\n"price": 1.10, "e": "\\u00e9" }', "application/json"],
  text: ["Grüße\u2028from the 港 ⚓\r\n", "text/plain; charset=utf-8"],
  bytes: [Uint8Array.from({ length: 256 }, (_, i) => i), "application/octet-stream"],
  large: [JSON.stringify({ large: LARGE }), "application/json"],
} as const;

/** What each step returns. The last two are JSON that looks like an encoding of richer values. */
export const STEP_VALUES = {
  date: new Date("2024-02-29T12:00:00Z"),
  big: { wei: 12345678901234567890n, safe: 42 },
  map: new Map([["a", 1]]),
  nothing: undefined,
  null: null,
  large: LARGE,
  flattened: [["Date", "2024-02-29T12:00:00.000Z"]],
  annotated: { json: "1", meta: { values: ["bigint"] } },
};

export const PARTS = ["a", "b", "c", "d"];

/**
 * The options of the app, with the features that `version` has. Every handler ends with
 * `finish(job, seen)`, and every step calls `work(job, name)`. Through these the recorder makes them
 * fail or hang, and the test notes what they saw.
 */
export function defineTheApp(code, { version, lastQueue, finish, work, clock }) {
  const queue = (name, options = {}) =>
    code.defineQueue({ name, backoffSeconds: 120, handler: (job) => finish(job), ...options });

  async function withSteps(job) {
    const values = {};
    for (const [name, value] of Object.entries(STEP_VALUES)) {
      values[name] = await job.step(name, () => (work(job, name), value));
    }
    const { id } = await job.send("receipt", "children", `receipt for ${job.id}`);
    job.progress({ percent: 50 });
    return finish(job, { values, receipt: id });
  }

  async function fanOut(job) {
    const items = PARTS.map((part) => ({ data: `part ${part}` }));
    return finish(job, await job.sendMany("parts", "children", items));
  }

  async function flow(job) {
    const step = (name, inner?) =>
      job.step(name, async () => (await inner?.(), await work(job, name), name));
    await step("before");
    const value = await FLOWS[job.data]?.(job, step, clock);
    await step("after");
    return finish(job, { value });
  }

  const queues = [
    queue("plain", { source: { queue: "inbox" } }),
    queue("steps", { handler: withSteps }),
    queue("fan-out", { handler: fanOut }),
    queue("fragile", { deadLetterQueue: "morgue" }),
    queue("limited", { concurrency: 1, rate: { limit: 100, perSeconds: 1 } }),
    queue(lastQueue, { handler: withSteps }),
    ...["children", "morgue", "ordered", "paused", "ticks"].map((name) => queue(name)),
  ];
  if (version !== "0.1.0") {
    const rate = { limit: 100, perSeconds: 1 };
    const sharedLimit = { name: "vendor", concurrency: 5, rate };
    queues.push(
      queue("flows", { handler: flow }),
      queue("leaving", { handler: flow }),
      queue("parts", { source: { queue: "parts-inbox" } }),
      queue("lanes", { concurrency: 1 }),
      queue("tenants", { perTenant: { concurrency: 1, rate }, sharedLimit }),
      queue("narrow", { maxLength: 3, sharedLimit }),
    );
  }
  const schedules = [
    { name: "noted", cron: "0 0 * * *", queue: "ticks", data: "noted" },
    { name: "unnoted", cron: "0 0 * * *", queue: "ticks", data: "unnoted" },
    { name: "armed", cron: "2 0 * * *", queue: "ticks", data: "armed" },
  ];
  return { queues, schedules };
}
