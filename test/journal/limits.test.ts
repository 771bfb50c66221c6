/** Long jobs, and jobs that are too large. */
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { MAX } from "../../shared/base/limits.js";
import { range } from "../support/lists.js";
import { lastError, start } from "./one-job.js";

describe("a loop", () => {
  it("polls each minute for six hours", async () => {
    const order = await start(async (job, step) => {
      for (let minute = 0; minute < 360; minute++) {
        await step("poll");
        await job.sleep("minute", 60);
      }
    });
    expect([(await order.after(6 * 3600 + 600)).state, order.tried.length]).toEqual(["done", 360]);
  });

  it("of children with results of 1 KB takes no more requests a round as it grows", async () => {
    async function requestsOf(rounds) {
      const handler = async (job) => {
        for (let round = 0; round < rounds; round++) await job.run("child", "kids", round);
      };
      const order = await start(handler, { kids: { handler: () => "x".repeat(1000) } });
      expect((await order.end()).state).toBe("done");
      return order.site.counts.requests / rounds;
    }
    expect(await requestsOf(300)).toBeLessThan(1.3 * (await requestsOf(30)));
  });
});

describe("a job may have", () => {
  it("10,000 steps and waits, and no more", async () => {
    const order = await start(async (job) => {
      await Promise.all(range(9999).map((n) => job.step(`${n}`, () => {})));
      await job.sleep("nap", 1);
      job.progress("rested");
      await job.step("one too many", () => {});
    });
    const job = await order.end();
    expect([job.progress, job.reason]).toEqual(["rested", "permanent"]);
    expect(lastError(job)).toMatch(/10,?000/);
  });

  it("no more children by `job.run` at once than its row can hold", async () => {
    const order = await start((job) =>
      Promise.all(range(3500).map((n) => job.run(`${n}`, "kids", "x".repeat(100), { delay: 60 }))),
    );
    const job = await order.after(1);
    expect([job.reason, lastError(job)]).toEqual(["permanent", expect.stringMatching(/runMany/)]);
  });

  it("10,000 events, and no more", async () => {
    expect(MAX.events).toBe(10_000);
    // Each send reads the whole journal, so to send them all would take a minute.
    const limit = vi.spyOn(MAX, "events", "get").mockReturnValue(200);
    onTestFinished(() => limit.mockRestore());
    const order = await start((job) => job.waitForEvent("other"));
    const send = (n) => order.work().sendEvent(order.id, "file", n, { key: `${n}` });
    for (const n of range(MAX.events)) await send(n);
    await expect(send(MAX.events)).rejects.toMatchObject({ status: 413, code: "too_large" });
    expect(await send(0)).toEqual({ duplicate: true });
  });
});
