/** An idle subscription, against the real routes, on clocks that the test moves. */
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { createClient } from "../../shared/client/index.js";
import { memoryApp, ORIGIN } from "../support/memory-app.js";
import { expectProblem } from "../support/rig.js";

beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] }));
afterEach(() => void vi.useRealTimers());

async function subscribed(options = {}, declaration = {}, handler = () => {}) {
  const app = memoryApp({ queues: [] });
  const declared = await app.api.put("/manage/queues/work", { kind: "pull", ...declaration });
  const seconds = () => performance.now() / 1000;
  const polls: { from: number; to?: number }[] = [];
  function fetch(url, init) {
    if (!url.pathname.endsWith("/receive")) return app.fetch(url, init);
    const poll: (typeof polls)[number] = { from: seconds() };
    polls.push(poll);
    return app.fetch(url, init).finally(() => (poll.to = seconds()));
  }
  const client = createClient({ url: ORIGIN, fetch });
  const startedAt = new Map<string, number>();
  const errors: Error[] = [];
  const subscription = client
    .subscribe("work", ({ id }) => (startedAt.set(id, seconds()), handler()), {
      consumerToken: declared.body.consumerToken,
      ...options,
    })
    .on("error", (error) => errors.push(error));

  async function pass(total: number) {
    for (let step = 0; step < total * 2; step++) {
      await app.clock.advance(500);
      await vi.advanceTimersByTimeAsync(500);
    }
  }
  return {
    app,
    subscription,
    errors,
    pass,
    /** Lets time pass, and returns the share of it that Azure would bill for the polls begun in it. */
    async billedShare(total: number) {
      const first = polls.length;
      await pass(total);
      const spans = polls.slice(first).map(({ from, to = seconds() }) => Math.max(1, to - from));
      return spans.reduce((sum, span) => sum + span, 0) / total;
    },
    /** Sends a job, and returns the seconds until its callback starts. */
    async pickUp() {
      const sentAt = seconds();
      const { id } = await client.send("work", {});
      while (!startedAt.has(id) && seconds() < sentAt + 100) await pass(0.5);
      return startedAt.get(id)! - sentAt;
    },
  };
}

test("is billed under a tenth of the time, and gets a job within 15 s", async () => {
  const { pass, billedShare, pickUp } = await subscribed();
  await pass(40);
  expect(await billedShare(150)).toBeLessThan(0.1);
  expect(await pickUp()).toBeLessThanOrEqual(15);
});

test("gets jobs at once again after the first, while they keep coming", async () => {
  const { pass, pickUp } = await subscribed();
  await pass(40);
  expect(await pickUp()).toBeGreaterThan(1);
  for (const gap of [1, 26, 26]) {
    await pass(gap);
    expect(await pickUp()).toBeLessThan(1);
  }
});

test("is not idle while a callback runs", async () => {
  const { pass, pickUp } = await subscribed({ maxInFlight: 2 }, {}, () => new Promise(() => {}));
  await pickUp();
  await pass(40);
  expect(await pickUp()).toBeLessThan(1);
});

test("keeps a long poll open with idlePollSeconds: 0", async () => {
  const { pass, billedShare, pickUp } = await subscribed({ idlePollSeconds: 0 });
  await pass(40);
  expect(await billedShare(30)).toBeGreaterThan(0.8);
  expect(await pickUp()).toBeLessThan(1);
});

test("closes with no time passing", async () => {
  const { pass, subscription, errors } = await subscribed();
  await pass(40);
  await subscription.close();
  expect([errors, vi.getTimerCount()]).toEqual([[], 0]);
});

test("keeps its temporary, exclusive queue, which is deleted once it has closed", async () => {
  const declaration = { autoDeleteAfterIdleSeconds: 2, exclusive: true };
  const { app, pass, pickUp, subscription, errors } = await subscribed({}, declaration);
  async function sweepAfter(seconds: number) {
    await pass(seconds);
    const sweep = app.api.sweep();
    await pass(4);
    await sweep;
    return (await app.api.get("/manage/queues/work")).status;
  }
  await pass(30);
  for (let i = 0; i < 6; i++) expect(await sweepAfter(3)).toBe(200);
  expect(await pickUp()).toBeLessThanOrEqual(15);
  void subscription.close();
  expect([await sweepAfter(20), errors]).toEqual([404, []]);
});

test.for([-1, NaN, 3601, "5"])("refuses an idlePollSeconds of %s", (idlePollSeconds: number) => {
  const client = createClient({ url: ORIGIN });
  expect(() => client.subscribe("work", () => {}, { idlePollSeconds })).toThrow(
    "idlePollSeconds must be a number from 0 to 3600",
  );
});

test.for(["soon", "-1", "3601"])("the server refuses a pause of %j", async (pause) => {
  const { api } = memoryApp({ queues: [] });
  await api.put("/manage/queues/work", { kind: "pull" });
  const reply = await api.post("/consume/work/receive", {}, { "quayside-pause-seconds": pause });
  expectProblem(reply, 400, "invalid_request", /Quayside-Pause-Seconds/);
});
