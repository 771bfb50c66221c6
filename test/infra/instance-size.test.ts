/** The worker's budgets for payloads follow the memory of its instance. */
import { expect, test } from "vitest";
import { readHost } from "../../functions/host-settings.js";
import { defineQueue } from "../../shared/app/define-queue.js";
import { sleep } from "../../shared/base/clock.js";
import { settle } from "../../shared/base/manual-clock.js";
import type { QueueState } from "../../shared/engine/queue-state.js";
import { BodyBudget } from "../../shared/http/body-budget.js";
import { reserveMemory } from "../../shared/scheduler/memory.js";
import { memoryApp } from "../support/memory-app.js";

const MIB = 1024 * 1024;
const hostOf = (size?: string) => readHost({ QUAYSIDE_INSTANCE_MEMORY_MB: size });

function appOf(size: string | undefined, queues) {
  const app = memoryApp({ queues });
  Object.assign(app.engine, { host: { ...app.engine.host, memoryMb: hostOf(size).memoryMb } });
  return app;
}

test.for([
  { size: undefined, queue: 256, jobs: 384, bodies: 48 },
  { size: "512", queue: 53, jobs: 79, bodies: 9 },
  { size: "2048", queue: 256, jobs: 384, bodies: 48 },
  { size: "4096", queue: 526, jobs: 789, bodies: 98 },
])(
  "an instance of $size MB has $jobs MiB for jobs and $bodies MiB for bodies",
  async ({ size, queue, jobs, bodies }) => {
    const { engine } = appOf(size, []);
    function fill() {
      const state = { payloadBytes: 0 } as QueueState;
      while (reserveMemory(engine, state, MIB));
      return state.payloadBytes / MIB;
    }
    expect([fill(), fill()]).toEqual([queue, jobs - queue]);

    const budget = new BodyBudget(hostOf(size));
    let admitted = 0;
    for (let i = 0; i < 200; i++)
      void budget
        .share()
        .resize(MIB)
        .then(() => admitted++);
    await settle();
    expect(admitted).toBe(bodies);
  },
);

test("a job that is larger than the budget runs alone, though smaller ones keep coming", async () => {
  const running = new Set<string>();
  const starts: { queue: string; beside: number }[] = [];
  const queueOf = (name: string, ms: () => number) =>
    defineQueue({
      name,
      async handler({ id }) {
        starts.push({ queue: name, beside: running.size });
        running.add(id);
        await sleep(app.clock, ms());
        running.delete(id);
      },
    });
  // The small jobs end at different times, so their queue would never be without one by itself.
  const small = queueOf("small", () => 1000 + 300 * (starts.length % 4));
  const app = appOf("512", [small, queueOf("huge", () => 3000)]);
  // Text counts eight times its size: 8 MiB and 88 MiB, of a budget of 79 MiB.
  const send = (queue: string, mib: number) =>
    app.api.post(`/queues/${queue}/jobs`, "x".repeat(mib * MIB), { "content-type": "text/plain" });
  for (let i = 0; i < 16; i++) await send("small", 1);
  await app.advance(0.4);
  await send("huge", 11);
  await app.advance(60);

  const at = starts.findIndex(({ queue }) => queue === "huge");
  expect(starts.slice(at, at + 2)).toEqual([
    { queue: "huge", beside: 0 },
    { queue: "small", beside: 0 },
  ]);
  expect([await app.api.counts("small"), await app.api.counts("huge")]).toMatchObject([
    { done: 16 },
    { done: 1 },
  ]);
});

test("a body that is larger than the budget is handled alone", async () => {
  const budget = new BodyBudget(hostOf("512"));
  const admitted: number[] = [];
  const shares = [1, 32, 2].map((mib) => {
    const share = budget.share();
    void share.resize(mib * MIB).then(() => admitted.push(mib));
    return share;
  });
  for (const [i, share] of shares.entries()) {
    await settle();
    expect(admitted).toEqual([1, 32, 2].slice(0, i + 1));
    share.release();
  }
});

test.for(["2 GB", "256", "-1"])("a size of %j stops the app, with the setting's name", (size) => {
  expect(() => hostOf(size)).toThrow("QUAYSIDE_INSTANCE_MEMORY_MB must be a whole number");
});
