import { describe, expect, test, vi } from "vitest";
import { defineQueue } from "../../shared/app/define-queue.js";
import { runSchedules } from "../../shared/features/schedules/run.js";
import { listJobs } from "../../shared/operations/lookup.js";
import { requireQueue } from "../../shared/records/queues.js";
import { memoryApp } from "../support/memory-app.js";

const MINUTE = 60_000;

/** Two instances that sweep side by side, from `start` on. */
function scheduled(cron: string, timeZone: string | undefined, start: string) {
  const queues = [defineQueue({ name: "ticks", handler() {} })];
  const schedules = [{ name: "s", cron, timeZone, queue: "ticks" }];
  const { clock, addInstance } = memoryApp({ queues, schedules }, start);
  const boot = () => [0, 1].map(() => addInstance().engine);
  let engines = boot();
  return {
    async runFor(minutes: number, step = 5) {
      for (let passed = 0; passed <= minutes; passed += step) {
        await Promise.all(engines.map(runSchedules));
        if (passed < minutes) await clock.advance(step * MINUTE);
      }
    },
    async downFor(minutes: number) {
      await clock.advance(minutes * MINUTE);
      engines = boot();
    },
    async ticks() {
      const queue = await requireQueue(engines[0]!, "ticks");
      const { jobs } = await listJobs(engines[0]!, queue, { state: "queued", limit: 1000 });
      return jobs.map(({ headers }) => headers!["quayside-tick"]!.slice(5, 16));
    },
  };
}

describe("daylight saving", () => {
  test("a time that the spring change skips runs once, at the change", async () => {
    const run = scheduled("30 2 * * *", "Europe/Berlin", "2031-03-29T00:00Z");
    await run.runFor(3 * 24 * 60 - 30, 15);
    expect(await run.ticks()).toEqual(["03-29T01:30", "03-30T01:00", "03-31T00:30"]);
  });

  test("a time that the autumn change repeats runs once that day", async () => {
    const run = scheduled("30 1 * * *", "America/New_York", "2031-11-01T00:00Z");
    await run.runFor(3 * 24 * 60, 15);
    expect(await run.ticks()).toEqual(["11-01T05:30", "11-02T05:30", "11-03T06:30"]);
  });

  test.for([
    ["repeated", "America/New_York", "11-02T04:50", 165, "05:00 05:30 06:00 06:30 07:00 07:30"],
    ["skipped", "Europe/Berlin", "03-30T00:10", 145, "00:30 01:00 01:30 02:00 02:30"],
  ])("an interval keeps its pace through the %s hour", async ([, zone, start, minutes, times]) => {
    const run = scheduled("*/30 * * * *", zone, `2031-${start}Z`);
    await run.runFor(minutes);
    expect(await run.ticks()).toEqual(times.split(" ").map((time) => start.slice(0, 6) + time));
  });
});

test.for([
  ["0 0 0 1-7 * +SUN", "02"],
  ["0 0 0 1-7 * |SUN", "01 02 03 04 05 06 07 09 16 23 30"],
  ["0 0 ? * SUN", "02 09 16 23 30"],
  ["@monthly", "01"],
])("%s ticks on the days that it says", async ([cron, days]) => {
  const run = scheduled(cron, undefined, "2031-02-28T12:00Z");
  await run.runFor(31 * 24 * 60, 24 * 60);
  expect((await run.ticks()).map((tick) => tick.slice(3, 5)).join(" ")).toBe(days);
});

test("a new schedule does not run ticks from before it existed", async () => {
  const run = scheduled("0 * * * *", undefined, "2031-01-01T10:10Z");
  await run.runFor(55);
  expect(await run.ticks()).toEqual(["01-01T11:00"]);
});

test("after downtime only the latest missed tick runs, and a restart repeats none", async () => {
  const run = scheduled("0 * * * *", undefined, "2031-01-01T10:55Z");
  await run.runFor(10);
  await run.downFor(0);
  await run.runFor(10);
  await run.downFor(40 * 24 * 60);
  await run.runFor(10);
  expect(await run.ticks()).toEqual(["01-01T11:00", "02-10T11:00"]);
});

test("a schedule whose job cannot be stored holds up no other, and catches up later", async () => {
  const queues = ["broken", "sound"].map((name) => defineQueue({ name, handler() {} }));
  const schedules = queues.map(({ name }) => ({ name, cron: "0 * * * *", queue: name }));
  const { clock, engine, api } = memoryApp({ queues, schedules }, "2031-01-01T10:10Z");
  const count = async (queue) => (await api.get(`/manage/queues/${queue}/jobs`)).body.jobs.length;
  await runSchedules(engine);
  await clock.advance(60 * MINUTE);
  const { table } = engine.store;
  const commit = table.commit.bind(table);
  const spy = vi.spyOn(table, "commit").mockImplementation(async (partition, ...rest) => {
    if (partition.includes("broken")) throw new Error("Refused.");
    return commit(partition, ...rest);
  });
  await expect(runSchedules(engine)).rejects.toThrow("Refused.");
  expect([await count("broken"), await count("sound")]).toEqual([0, 1]);
  spy.mockRestore();
  await runSchedules(engine);
  expect([await count("broken"), await count("sound")]).toEqual([1, 1]);
});

test("an old instance that lacks a new schedule neither loses nor repeats a tick of it", async () => {
  const queues = [defineQueue({ name: "ticks", handler() {} })];
  const schedules = [{ name: "s", cron: "0 * * * *", queue: "ticks" }];
  const { clock, engine, addInstance, api } = memoryApp({ queues, schedules }, "2031-01-01T10:10Z");
  const old = addInstance({ queues }).engine;
  await runSchedules(engine);
  for (let hour = 0; hour < 2; hour++) {
    await clock.advance(60 * MINUTE);
    for (const instance of [old, engine, old, engine]) await runSchedules(instance);
  }
  const { jobs } = (await api.get("/manage/queues/ticks/jobs")).body;
  expect(jobs.map((job) => job.headers["quayside-tick"].slice(11, 16))).toEqual(["11:00", "12:00"]);
});

test.each([
  [{ cron: "61 * * * *" }, /schedule "s".*minute/is],
  [{ cron: "* * * * *", timeZone: "Mars/Olympus" }, /schedule "s".*Mars\/Olympus/s],
  [{ cron: "0 0 30 2 *" }, /schedule "s".*never/s],
  [{ cron: "0 0 0 1-7 * SUN" }, /schedule "s".*"0 0 0 1-7 \* \+SUN".*"0 0 0 1-7 \* \|SUN"/s],
  [{ cron: "0 0 */2 * 1-5" }, /schedule "s".*two meanings/s],
  [{ cron: "0 0 1 * |+SUN" }, /schedule "s"/],
  [{ cron: "2031-01-01T10:00:00" }, /schedule "s"/],
  [{ cron: "* * * * *", queue: "missing" }, /schedule "s".*"missing"/s],
])("%j stops start-up", (schedule, message) => {
  const queues = [defineQueue({ name: "ticks", handler() {} })];
  expect(() =>
    memoryApp({ queues, schedules: [{ name: "s", queue: "ticks", ...schedule }] }),
  ).toThrow(message);
});
