import { describe, expect, test } from "vitest";
import { items, pagesOf, sum } from "../support/lists.js";
import { Cluster, numbered } from "./cluster.js";

const cluster = new Cluster(2, { queues: { imports: {}, held: {}, resets: {} } });

const groupOf = async (queue: string, group: string) =>
  (await cluster.api.get(`/manage/queues/${queue}/groups/${encodeURIComponent(group)}`)).body
    .counts;

describe("groups, expiry and schedules", () => {
  test("a group is counted and redriven apart from others", async () => {
    cluster.on("imports", ({ data, attempt }) => (data.n % 10 === 0 && attempt === 1 ? 422 : 200));
    const label = "März 100%.csv";
    await cluster.api.post(
      `/queues/imports/batch?group=${encodeURIComponent(label)}`,
      numbered(60),
    );
    await cluster.api.post("/queues/imports/jobs?group=other", { n: 0 });
    await cluster.counted("imports", { done: 54, dead: 7 });
    const counts = await groupOf("imports", label);
    expect(counts).toEqual({ queued: 0, running: 0, done: 54, dead: 6, cancelled: 0 });

    expect(await cluster.manage("imports", "redrive", { group: label })).toEqual({ count: 6 });
    await cluster.counted("imports", { done: 60, dead: 1 });
    expect(await groupOf("imports", "other")).toMatchObject({ done: 0, dead: 1 });
  });

  test("a large group is cancelled as a whole, by cursor", async () => {
    await cluster.api.post("/queues/held/batch?group=big", items(1300, { delay: 3600 }));
    await cluster.api.post("/queues/held/jobs?group=kept&delay=3600", {});
    const cancel = async (cursor) =>
      (await cluster.api.post("/manage/queues/held/cancel", { group: "big", cursor })).body;
    const pages = await pagesOf(cancel);
    expect(pages.length).toBeGreaterThan(1);
    expect(sum(pages.map(({ count }) => count))).toBe(1300);
    expect(await groupOf("held", "big")).toMatchObject({ queued: 0, cancelled: 1300 });
    expect(await groupOf("held", "kept")).toMatchObject({ queued: 1 });
  });

  test("a job that has not started by expiresAt is cancelled, not run late", async () => {
    const submit = async (query: string, ms: number, name: string) => {
      const expiresAt = new Date(cluster.now() + ms).toISOString();
      return cluster.submit("resets", { name }, `?expiresAt=${expiresAt}${query}`);
    };
    const fresh = await submit("", 3_600_000, "fresh");
    const late = await submit("&delay=1", 200, "late");
    await submit("&delay=3600", 200, "swept");
    await cluster.counted("resets", { done: 1, cancelled: 2 }, { sweep: true });
    expect(await cluster.api.job("resets", late)).toMatchObject({ reason: "expired", attempt: 0 });
    expect((await cluster.api.job("resets", fresh)).state).toBe("done");
    expect(cluster.calls("resets").map(({ data }) => data.name)).toEqual(["fresh"]);
  });

  test("a schedule makes one job for each tick, however many instances sweep", async () => {
    const cluster = new Cluster(2, {
      queues: { ticks: {} },
      schedules: [{ name: "often", cron: "*/2 * * * * *", queue: "ticks", data: { report: true } }],
    });
    await Promise.all(cluster.apis.map((api) => api.sweep()));
    await cluster.until(() => cluster.calls("ticks").length >= 4);
    const calls = cluster.calls("ticks");
    const ticks = calls.map(({ headers }) => Date.parse(headers["quayside-tick"]!));
    expect(new Set(ticks).size).toBe(ticks.length);
    expect(ticks.every((tick, i) => tick % 2000 === 0 && calls[i]!.at >= tick)).toBe(true);
    expect(calls[0]!.data).toEqual({ report: true });
    expect((await cluster.api.get("/manage/schedules")).body.schedules).toMatchObject([
      {
        name: "often",
        timeZone: "UTC",
        lastTickAt: expect.any(String),
        nextTickAt: expect.any(String),
      },
    ]);
  });
});
