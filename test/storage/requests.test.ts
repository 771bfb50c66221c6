import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { resolveEndpoint } from "../../shared/storage/azure/connection.js";
import { type Attempt, Requests } from "../../shared/storage/azure/requests.js";

const endpoint = resolveEndpoint({ Any: "UseDevelopmentStorage=true" }, "Any", "table");
const silence = () => new Promise<never>(() => {});
const after = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
let requests: Requests;

beforeEach(() => {
  vi.useFakeTimers({ now: 0 });
  requests = new Requests(endpoint);
});
afterEach(() => void vi.useRealTimers());

/** How a call ends, and at what time. */
const outcome = (send: (attempt: Attempt) => Promise<unknown>) =>
  requests.once("get", send).then(
    () => `answered at ${Date.now()}`,
    () => `failed at ${Date.now()}`,
  );

async function distinct(outcomes: Promise<string>[]) {
  await vi.runAllTimersAsync();
  return [...new Set(await Promise.all(outcomes))];
}

test("before a silent service, each call in a long line fails 4 s after it was made", async () => {
  const signals: AbortSignal[] = [];
  const call = () => outcome(({ abortSignal }) => (signals.push(abortSignal), silence()));
  const first = Array.from({ length: 1000 }, call);
  await vi.advanceTimersByTimeAsync(1000);
  expect(await distinct([...first, call()])).toEqual(["failed at 4000", "failed at 5000"]);
  expect(signals).toHaveLength(33);
  expect(signals.every((signal) => signal.aborted)).toBe(true);
});

test("before a slow but healthy service, a long line waits", async () => {
  const outcomes = await distinct(Array.from({ length: 320 }, () => outcome(() => after(3000))));
  expect(outcomes).toEqual(
    Array.from({ length: 10 }, (_, round) => `answered at ${3000 * (round + 1)}`),
  );
});

test("a line inside a healthy service waits too, even when the answers are refusals", async () => {
  const missing = (ms: number) => after(ms).then(() => Promise.reject({ statusCode: 404 }));
  const calls = [
    outcome(() => missing(3000)),
    outcome(() => after(6000)),
    outcome(() => after(9000)),
  ];
  expect(await distinct(calls)).toEqual(["failed at 3000", "answered at 6000", "answered at 9000"]);
});

test("a page of a query may take 5 s, and a call that waits behind hung ones still fails in 4", async () => {
  const page = (send) =>
    requests.retrying("list", send).then(
      () => "answered",
      () => `failed at ${Date.now()}`,
    );
  expect(await distinct([page(() => after(5500))])).toEqual(["answered"]);
  vi.setSystemTime(0);
  const hung = Array.from({ length: 32 }, () => page(silence));
  expect(await distinct([...hung, outcome(silence)])).toEqual(["failed at 6000", "failed at 4000"]);
});

test("later answers do not keep a hung call alive", async () => {
  const hung = outcome(silence);
  for (let second = 1; second <= 8; second++) void outcome(() => after(second * 1000));
  expect(await distinct([hung])).toEqual(["failed at 4000"]);
});

test("time in which the event loop was blocked is not held against storage", async () => {
  vi.useRealTimers();
  const call = outcome(() => after(4100).then(() => after(1)));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4100);
  expect(await call).toMatch(/^answered/);
});

test("no timer is left to keep an idle process alive", async () => {
  await outcome(async () => {});
  await vi.advanceTimersByTimeAsync(0);
  expect(vi.getTimerCount()).toBe(0);
});
