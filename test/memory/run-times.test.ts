import { describe, expect, it } from "vitest";
import { defineQueue } from "../../shared/app/define-queue.js";
import { requestOf } from "../../shared/enqueue/new-job.js";
import { outcomesOf, submitBatch } from "../../shared/enqueue/submit.js";
import { requireQueue } from "../../shared/records/queues.js";
import { readJobs } from "../../shared/records/rows.js";
import { memoryApp } from "../support/memory-app.js";

async function setUp() {
  const handler = () => {};
  const limited = defineQueue({ name: "limited", handler, concurrency: 1 });
  const app = memoryApp({ queues: [defineQueue({ name: "plain", handler }), limited] });
  await app.api.put("/manage/queues/pulled", { kind: "pull" });
  /** Sends a batch, and returns its jobs' `runAt` by position, counted from now. */
  async function send(name, count, options?) {
    const queue = await requireQueue(app.engine, name);
    const items = Array.from({ length: count }, (_, n) => requestOf({ data: n, ...options?.(n) }));
    const ids = outcomesOf(await submitBatch(app.engine, queue, items));
    return (await readJobs(app.engine, queue, ids)).map(({ job }) => job.runAt - app.clock.now());
  }
  return { app, send };
}

function expectOrdered(times) {
  expect(times).toEqual([...times].sort((a, b) => a - b));
  expect(times.filter((time, i) => time === times[i + 32])).toEqual([]);
}

describe("the runAt of new jobs", () => {
  it.each(["pulled", "limited"])("orders a long batch to %s, all due at once", async (name) => {
    const { send } = await setUp();
    const times = await send(name, 4100, (n) => ({ key: `k${n}` }));
    expectOrdered(times);
    expect([times[0], times.at(-1)]).toEqual([-128, 0]);
  });

  it("never falls from one submit to the next", async () => {
    const { send } = await setUp();
    const times = [];
    for (const count of [1, 100, 1, 40]) times.push(...(await send("pulled", count)));
    expectOrdered(times);
  });

  it("keeps a delay", async () => {
    const { send } = await setUp();
    expect(await send("pulled", 3, (n) => ({ delay: n }))).toEqual([0, 1000, 2000]);
  });

  it("follows a clock that is set back", async () => {
    const { app, send } = await setUp();
    await send("pulled", 1);
    const earlier = app.clock.now() - 3_600_000;
    app.clock.now = () => earlier;
    expect(await send("pulled", 1)).toEqual([0]);
  });

  it("is the same for a whole batch to a queue without limits", async () => {
    const { send } = await setUp();
    expect(new Set(await send("plain", 100))).toEqual(new Set([0]));
  });
});
