import { setImmediate as turn } from "node:timers/promises";
import { expect, it, vi } from "vitest";
import { createMemoryQueue, PermanentError, RetryAfter } from "../../shared/memory/index.js";
import { range } from "../support/lists.js";

it("runs messages in the order added, and finishes once", async () => {
  const seen = [];
  const queue = createMemoryQueue(async (n) => n * 2, { messages: range(300) })
    .on("processed", (result, n) => seen.push([n, result]))
    .on("finished", () => seen.push("finished"));
  await queue.add(300).add(301).nextStop();
  expect(seen).toEqual([...range(302).map((n) => [n, n * 2]), "finished"]);
  await queue.nextStop();
  await queue.add(1).nextStop();
  expect(seen.slice(303)).toEqual([[1, 2], "finished"]);
});

it("uses all its workers and no more", async () => {
  let running = 0;
  let most = 0;
  const started = [];
  const handler = async (n) => {
    started.push(n);
    most = Math.max(most, ++running);
    await turn();
    running--;
  };
  await createMemoryQueue(handler, { workers: 50, messages: range(200) }).nextStop();
  expect(most).toBe(50);
  expect(started).toEqual(range(200));
});

it("passes any message and result as it is", async () => {
  const messages = [undefined, "", new Date(0), () => 1, new Map([[1, 2]])];
  const results = [];
  await createMemoryQueue((message) => message, { messages })
    .on("processed", (result) => results.push(result))
    .nextStop();
  expect(results).toHaveLength(messages.length);
  messages.forEach((message, i) => expect(results[i]).toBe(message));
});

it("waits for start(), and keeps its messages through stop()", async () => {
  const seen = [];
  const queue = createMemoryQueue((n) => void (seen.push(n), n === 1 && queue.stop()), {
    autoStart: false,
    messages: [0, 1],
  }).add(2);
  const stopped = queue.nextStop();
  await turn();
  expect(seen).toEqual([]);
  queue.start();
  await stopped;
  expect([seen, queue.size]).toEqual([[0, 1], 1]);
  await queue.start().nextStop();
  expect([seen, queue.size]).toEqual([[0, 1, 2], 0]);
});

it("retries by the delay function, and then hands the message to a second queue", async () => {
  const events = [];
  const boom = new Error("boom");
  const step = vi.fn(() => 1);
  const dead = createMemoryQueue((message) => events.push(["dead", message]));
  const handler = async (message, job) => {
    if (message === "good") return;
    await job.step("once", step);
    throw boom;
  };
  const backoffSeconds = (attempt) => attempt / 100;
  await createMemoryQueue(handler, { attempts: 3, backoffSeconds, deadLetterQueue: dead })
    .on("retry", ({ attempt, delaySeconds, error }) => events.push([attempt, delaySeconds, error]))
    .on("error", (error, message) => events.push([error, message]))
    .add("bad")
    .add("good")
    .nextStop();
  await dead.nextStop();
  expect(events).toEqual([
    [1, 0.01, boom],
    [2, 0.02, boom],
    [boom, "bad"],
    ["dead", "bad"],
  ]);
  expect(step).toHaveBeenCalledOnce();
});

it("honours RetryAfter, PermanentError and a timeout", async () => {
  const attempts = [];
  const errors = [];
  const handler = (message, { attempt, signal }) => {
    if (message === "slow") return new Promise((end) => signal.addEventListener("abort", end));
    throw attempts.push(attempt) < 3 ? new RetryAfter(0.001) : new PermanentError("no");
  };
  const note = (error) => errors.push(error.name);
  await createMemoryQueue(handler, { attempts: 5 }).on("error", note).add("later").nextStop();
  await createMemoryQueue(handler, { timeoutSeconds: 0.01 })
    .on("error", note)
    .add("slow")
    .nextStop();
  expect(attempts).toEqual([1, 1, 1]);
  expect(errors).toEqual(["PermanentError", "TimeoutError"]);
});

it("names a wrong option or event", () => {
  expect(() => createMemoryQueue(String, { workers: 0 })).toThrow("options.workers");
  expect(() => createMemoryQueue(String, { maxAttempts: 2 })).toThrow("maxAttempts");
  expect(() => createMemoryQueue({})).toThrow("handler: must be a function");
  expect(() => createMemoryQueue(String).on("done", String)).toThrow('no event "done"');
});

it("undoes a message's steps before it reports the handler's error", async () => {
  const events = [];
  const boom = new Error("boom");
  async function handler(message, job) {
    await job.step("charge", () => message, { undo: (value) => events.push(["refund", value]) });
    throw boom;
  }
  await createMemoryQueue(handler)
    .on("retry", () => events.push("retry"))
    .on("error", (error) => events.push(error))
    .add("order")
    .nextStop();
  expect(events).toEqual([["refund", "order"], boom]);
});
