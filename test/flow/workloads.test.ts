import { expect, test } from "vitest";
import { Cluster, mostAtOnce, mostInWindow, numbered, timesOf } from "./cluster.js";

const STEPS = ["reserve", "charge", "ship"];
const ORDERS = 150;
const ROWS = 300;

const cluster = new Cluster(3, {
  queues: {
    orders: { steps: STEPS, concurrency: 6, leaseSeconds: 4, interruptions: 20 },
    rows: { rate: { limit: 20, perSeconds: 1 }, leaseSeconds: 4, interruptions: 20 },
  },
});

test("orders and an import survive the loss of one of three instances", async () => {
  const isInvalid = (n: number) => n % 100 === 7;
  const throttled = new Set<number>();
  let mended = false;
  cluster.on("rows", ({ data: { n } }) => {
    if (n % 40 === 3 && !throttled.has(n)) return (throttled.add(n), 429);
    return isInvalid(n) && !mended ? 422 : 200;
  });
  // The instance that is killed is in the middle of a charge, so a job is sure to be interrupted.
  let killed: Promise<void> | undefined;
  cluster.on("orders", async ({ data, step, attempt, host }) => {
    if (step === "charge" && data.n === 75 && !killed) await (killed = cluster.kill(host));
    if (step === "ship" && data.n % 13 === 0 && attempt === 1) return 500;
  });

  // One customer sends a fifth of the orders.
  const customerOf = (n: number) => (n % 5 === 0 ? "big" : `c${n % 23}`);
  const orders = numbered(ORDERS, (n) => ({ key: `o${n}`, orderKey: customerOf(n) }));
  const keyed = numbered(ROWS, (n) => ({ key: `r${n}` }));
  await cluster.api.post("/queues/rows/batch?group=import", keyed);
  await cluster.api.post("/queues/orders/batch", orders);
  await cluster.until(() => killed !== undefined);
  await killed;
  await cluster.counted("orders", { done: ORDERS }, { sweep: true });
  await cluster.counted("rows", { done: ROWS - 3, dead: 3 }, { sweep: true });

  const calls = cluster.calls("orders");
  expect(mostAtOnce(calls)).toBeLessThanOrEqual(6);
  for (const customer of new Set(orders.map((_, n) => customerOf(n)))) {
    const seen = calls
      .filter(({ data }) => customerOf(data.n) === customer)
      .map(({ data, step }) => `${data.n} ${step}`);
    const expected = orders.flatMap((_, n) =>
      customerOf(n) === customer ? STEPS.map((step) => `${n} ${step}`) : [],
    );
    // A step may be repeated after a failure, but only straight away.
    expect(seen.filter((call, i) => call !== seen[i - 1])).toEqual(expected);
  }
  const charges = calls.filter(({ data, step }) => data.n === 75 && step === "charge");
  expect(charges.length).toBeGreaterThan(1);
  expect(new Set(charges.map(({ idempotencyKey }) => idempotencyKey)).size).toBe(1);

  const before = cluster.calls("rows").length;
  mended = true;
  expect(await cluster.manage("rows", "redrive", { group: "import" })).toEqual({ count: 3 });
  await cluster.counted("rows", { done: ROWS });
  const rows = cluster.calls("rows");
  const redriven = rows.slice(before).map(({ data }) => data.n);
  expect(redriven.sort((a, b) => a - b)).toEqual([7, 107, 207]);
  expect(mostInWindow(timesOf(rows), 1000)).toBeLessThanOrEqual(20);
});
