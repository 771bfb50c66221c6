/** Flow control on the queues that are declared at run time. Both kinds deliver to one service. */
import { afterEach, describe, expect, test } from "vitest";
import { bytesOf } from "../support/messaging.js";
import { Cluster, latch, mostAtOnce, numbered } from "./cluster.js";

let cluster: Cluster;
/** A test's consumers poll until the cluster is replaced. */
afterEach(() => void (cluster = undefined));

/** Takes all that it is given, so only the queue's limits hold it back. */
async function consume(queue: string, api, own = cluster) {
  const deliver = ({ receipt, ...job }) =>
    own.call({ queue, data: JSON.parse(bytesOf(job)) }).then(
      () => api.post(`/consume/${queue}/finish`, { receipt }),
      () => api.post(`/consume/${queue}/fail`, { receipt, error: "Refused." }),
    );
  while (own === cluster) {
    const { body } = await api.post(`/consume/${queue}/receive`, { max: 10, waitSeconds: 1 });
    body.jobs.forEach(deliver);
  }
}

describe.each(["pull", "webhook"])("a %s queue", (kind) => {
  async function declare(name: string, settings = {}) {
    cluster = new Cluster(2);
    const queue = `${kind}-${name}`;
    const path = `/manage/queues/${queue}`;
    const url = kind === "webhook" ? "http://127.0.0.1/" : undefined;
    const declared = await cluster.api.put(path, { kind, url, backoffSeconds: 0.1, ...settings });
    expect(declared.status).toBe(201);
    if (kind === "pull") for (const api of cluster.apis) void consume(queue, api);
    return {
      queue,
      path,
      async send(count: number, options = {}, from = 0): Promise<{ id: string }[]> {
        const items = Array.from({ length: count }, (_, i) => ({ data: from + i, ...options }));
        return (await cluster.api.post(`/queues/${queue}/batch`, items)).body.jobs;
      },
      calls: () => cluster.calls(queue),
      seen: () => cluster.calls(queue).map(({ data }) => data),
    };
  }

  test("keeps a key's order through a retry, a death and a redrive", async () => {
    const { queue, path, send, calls, seen } = await declare("order", { attempts: 2 });
    let failures = 2;
    cluster.on(queue, ({ data }) => (data === 1 && failures-- > 0 ? 500 : 200));
    const jobs = await send(4, { orderKey: "a", group: "import" });
    await cluster.counted(queue, { done: 1, dead: 1 });
    expect((await cluster.api.job(queue, jobs[3]!.id)).blockedBy).toBe(jobs[1]!.id);
    await send(1, { orderKey: "b" }, 9);
    await cluster.counted(queue, { done: 2 });

    expect(await cluster.manage(queue, "redrive", { group: "import" })).toEqual({ count: 1 });
    await cluster.counted(queue, { done: 5 });
    expect(seen()).toEqual([0, 1, 1, 9, 1, 2, 3]);
    expect(mostAtOnce(calls())).toBe(1);
    expect((await cluster.api.get(`${path}/groups/import`)).body.counts.done).toBe(4);
  });

  test("holds its concurrency, and follows a change", async () => {
    const { queue, path, send, calls } = await declare("slots", { concurrency: 2 });
    const { open, opened } = latch();
    cluster.on(queue, () => opened);
    await send(8);
    await cluster.counted(queue, { running: 2, queued: 6 });
    await cluster.api.patch(path, { concurrency: 3 });
    await cluster.until(() => calls().length >= 3);
    open();
    await cluster.counted(queue, { done: 8 });
    expect(mostAtOnce(calls())).toBe(3);
  });

  test("holds its rate", async () => {
    const { queue, send, calls } = await declare("rate", { rate: { limit: 4, perSeconds: 1 } });
    const sentAt = cluster.now();
    await send(9);
    await cluster.counted(queue, { done: 9 });
    expect(calls().at(-1).at - sentAt).toBeGreaterThanOrEqual(2000);
  });

  test("runs nothing that expired or was cancelled during a pause", async () => {
    const { queue, path, send, seen } = await declare("pause");
    await cluster.api.patch(path, { paused: true });
    await cluster.until(async () => {
      const replies = await Promise.all(cluster.apis.map((api) => api.get(path)));
      return replies.every(({ body }) => body.paused);
    });
    const expiresAt = new Date(cluster.now() + 300);
    const [late] = await send(1, { orderKey: "a", expiresAt });
    await send(3, { orderKey: "a", group: "mistake" }, 1);
    await send(1, { orderKey: "a" }, 4);
    await cluster.until(() => cluster.now() > expiresAt.getTime());
    expect(await cluster.manage(queue, "cancel", { group: "mistake" })).toEqual({ count: 3 });
    expect(seen()).toEqual([]);

    await cluster.api.patch(path, { paused: false });
    await cluster.counted(queue, { done: 1, cancelled: 4 });
    expect(seen()).toEqual([4]);
    expect(await cluster.api.job(queue, late!.id)).toMatchObject({ reason: "expired", attempt: 0 });
  });
});

test("500 deliveries that hang take 64 workers, and hold up neither another receiver nor a schedule", async () => {
  const schedules = [{ name: "tick", cron: "*/2 * * * * *", queue: "ticks" }];
  cluster = new Cluster(1, { queues: { ticks: {} }, schedules });
  const { api, calls } = cluster;
  cluster.on("silent", () => latch().opened);
  const declaration = { kind: "webhook", url: "http://127.0.0.1/", timeoutSeconds: 200 };
  for (const name of ["silent", "healthy"]) await api.put(`/manage/queues/${name}`, declaration);
  // Each of these has a wake-up of its own, and there are more than the host runs at once.
  for (const { data } of numbered(40)) await api.post("/queues/silent/jobs", data);
  await api.post("/queues/silent/batch", numbered(460));
  await cluster.until(() => calls("silent").length === 64);

  await api.sweep();
  await api.post("/queues/healthy/jobs", {});
  await cluster.until(() => calls("healthy").length > 0 && calls("ticks").length > 2);
  expect([calls("silent").length, calls("healthy").length]).toEqual([64, 1]);
  expect(await api.counts("silent")).toMatchObject({ running: 64, queued: 436 });
});
