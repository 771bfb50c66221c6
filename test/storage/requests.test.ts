import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { resolveEndpoint } from "../../shared/storage/azure/connection.js";
import { toStorageError } from "../../shared/storage/azure/failure.js";
import { Requests } from "../../shared/storage/azure/requests.js";
import { StorageError, ThrottledError, UnclearConflictError } from "../../shared/storage/store.js";
import { many } from "./helpers.js";

const endpoint = resolveEndpoint({ Any: "UseDevelopmentStorage=true" }, "Any", "table");
const silence = () => new Promise<never>(() => {});
const after = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const missing = (ms = 0) => after(ms).then(() => Promise.reject({ statusCode: 404 }));
let requests: Requests;

beforeEach(() => {
  vi.useFakeTimers({ now: 0 });
  requests = new Requests(endpoint);
});
afterEach(() => void vi.useRealTimers());

/** How a call ends, and at what time. */
const ending = (call: Promise<unknown>) =>
  call.then(
    () => `answered at ${Date.now()}`,
    () => `failed at ${Date.now()}`,
  );
const outcome = (send) => ending(requests.once("get", send));
const page = (send, probe = missing) => ending(requests.page(send, () => probe()));

async function distinct(...outcomes: Promise<unknown>[]) {
  await vi.runAllTimersAsync();
  return [...new Set(await Promise.all(outcomes))];
}

test("before a silent service, each call in a long line fails 4 s after it was made", async () => {
  const signals: AbortSignal[] = [];
  const call = () => outcome(({ abortSignal }) => (signals.push(abortSignal), silence()));
  const first = many(1000, call);
  await vi.advanceTimersByTimeAsync(1000);
  expect(await distinct(...first, call())).toEqual(["failed at 4000", "failed at 5000"]);
  expect(signals.map((signal) => signal.aborted)).toEqual(many(33, () => true));
});

test("before a slow but healthy service, a long line waits", async () => {
  const outcomes = await distinct(...many(320, () => outcome(() => after(3000))));
  expect(outcomes).toEqual(many(10, (round) => `answered at ${3000 * (round + 1)}`));
});

test("a line inside a healthy service waits too, even when the answers are refusals", async () => {
  const calls = [missing, after, after].map((end, at) => outcome(() => end(3000 * (at + 1))));
  expect(await distinct(...calls)).toEqual([
    "failed at 3000",
    "answered at 6000",
    "answered at 9000",
  ]);
});

test.each([
  [7000, "answered at 7000"],
  [30_000, "answered at 30000"],
])("a lone page that takes %i ms on a healthy service is %s", async (ms, expected) => {
  expect(await distinct(page(() => after(ms)))).toEqual([expected]);
});

test.each([
  [0, "failed at 6000"],
  [11_000, "failed at 16000"],
  [99_000, "failed at 32000"],
])("when probes are answered until %i ms, a line of hung pages has %s", async (end, expected) => {
  const probe = vi.fn(() => (Date.now() < end ? missing() : silence()));
  expect(await distinct(...many(100, () => page(silence, probe)))).toEqual([expected]);
  expect(probe.mock.calls.length).toBeLessThanOrEqual(1 + end / 2000);
});

test("slow pages hold up neither a write nor an urgent query, which has 6 s", async () => {
  const pages = many(48, () => page(() => after(20_000)));
  const urgent = (ms: number) => ending(requests.retrying("list", () => after(ms)));
  const others = [urgent(5500), outcome(() => after(10))];
  expect(await distinct(...others, ...pages)).toEqual(
    [5500, 10, 20_000, 40_000].map((ms) => `answered at ${ms}`),
  );
  vi.setSystemTime(0);
  const hung = many(32, () => urgent(7000));
  expect(await distinct(...hung, outcome(silence))).toEqual(["failed at 6000", "failed at 4000"]);
});

test("later answers do not keep a hung call alive", async () => {
  const hung = outcome(silence);
  for (let second = 1; second <= 8; second++) void outcome(() => after(second * 1000));
  expect(await distinct(hung)).toEqual(["failed at 4000"]);
});

const BUSY = { statusCode: 503, code: "ServerBusy" };
const TIMED_OUT = { statusCode: 500, code: "OperationTimedOut" };

test.each([
  ["once", BUSY, BUSY, ThrottledError],
  ["once", TIMED_OUT, TIMED_OUT, StorageError],
  ["once", TIMED_OUT, BUSY, StorageError],
  ["retrying", TIMED_OUT, TIMED_OUT, StorageError],
  ["retrying", { code: "ECONNRESET" }, BUSY, StorageError],
])("%s backs off for 3.4 s from %j and then %j", async (method, first, rest, Kind) => {
  const send = vi.fn().mockRejectedValueOnce(first).mockRejectedValue(rest);
  const call = requests[method]("send", send).catch((error) => toStorageError(error, endpoint));
  expect(await distinct(call.then(({ constructor }) => constructor))).toEqual([Kind]);
  expect(Date.now()).toBeGreaterThanOrEqual(3400);
  expect(Date.now()).toBeLessThan(4600);
  expect(send.mock.calls.length).toBeLessThanOrEqual(10);
});

test.each([404, 409, 412])("%i is unclear only for a write that timed out", async (statusCode) => {
  const refusal = { statusCode };
  const end = (method, first) =>
    requests[method]("x", vi.fn().mockRejectedValueOnce(first).mockRejectedValue(refusal)).catch(
      (error) => error,
    );
  const ends = [end("once", BUSY), end("retrying", TIMED_OUT), end("once", TIMED_OUT)];
  expect(await distinct(...ends)).toEqual([refusal, expect.any(UnclearConflictError)]);
});

test("time in which the event loop was blocked is not held against storage", async () => {
  const call = outcome(() => after(4100).then(() => after(1)));
  await vi.advanceTimersByTimeAsync(0);
  // As after a block, each timer that is overdue fires once.
  setTimeout.clock.jump(5000);
  expect(await distinct(call)).toEqual(["answered at 5001"]);
});

test("no timer is left to keep an idle process alive", async () => {
  await outcome(async () => {});
  await vi.advanceTimersByTimeAsync(0);
  expect(vi.getTimerCount()).toBe(0);
});
