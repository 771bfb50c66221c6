import { expect, test } from "vitest";
import { withLines } from "../../shared/model/journal.js";
import { ROW_LINE_BYTES } from "../../shared/records/journal.js";
import { encodeRecord } from "../../shared/model/format.js";
import type { Job } from "../../shared/model/job.js";
import {
  cancel,
  claim,
  create,
  expire,
  interrupt,
  updateLease,
  redrive,
  settle,
} from "../../shared/model/transitions.js";
import { INLINE_BYTES } from "../../shared/records/values.js";
import { MAX } from "../../shared/base/limits.js";
import { checkRow } from "../../shared/storage/limits.js";
import { jsonBytes } from "../../shared/base/text.js";

const policy = { attempts: 2, interruptions: 2, retrySeconds: () => 5, resumeSeconds: () => 1 };
const origin = { id: "0".repeat(32), contentType: "text/plain", payload: new Uint8Array(1) };
const error = { message: "E" };

const queued = (extra = {}) => create({ ...origin, ...extra }, "incarnation", 0, 1000);
const run = (job: Job | undefined) =>
  claim(job, { holder: "h", leaseEnd: job!.runAt + 30_000 }, job!.runAt)!;
const end = (job: Job, verdict, rules = policy) => settle(job, "h", verdict, rules, job.runAt)!;

test("only a due job at the head of its line is claimed", () => {
  const lease = { holder: "h", leaseEnd: 9000 };
  expect(claim(queued(), lease, 1000)).toMatchObject({ state: "running", attempt: 1 });
  expect(claim(queued(), lease, 999)).toBeUndefined();
  expect(claim({ ...queued(), blocked: true }, lease, 1000)).toBeUndefined();
  expect(claim(run(queued()), lease, 1000)).toBeUndefined();
});

test("a superseded holder records nothing", () => {
  const job = run(queued());
  expect(settle(job, "other", { type: "done" }, policy, 2000)).toBeUndefined();
  expect(updateLease(job, "other", { leaseEnd: 1 })).toBeUndefined();
  expect(settle(cancel(job, 2000), "h", { type: "done" }, policy, 2000)).toBeUndefined();
});

test("failures, interruptions and postponements have separate budgets", () => {
  let job = end(run(queued()), { type: "postponed", seconds: 9 });
  expect(job).toMatchObject({ state: "queued", attempt: 0, runAt: 10_000, errors: [] });
  job = run(job);
  expect(interrupt(job, policy, job.leaseEnd! - 1)).toBeUndefined();
  job = end(run(interrupt(job, policy, job.leaseEnd!)), { type: "failed", error });
  expect(job).toMatchObject({ state: "queued", attempt: 2, failures: 1, interruptions: 1 });
  const dead = (reason) => ({ state: "dead", reason });
  expect(end(run(job), { type: "failed", error })).toMatchObject(dead("exhausted"));
  expect(interrupt(run(job), policy, Infinity)).toMatchObject(dead("interrupted"));
});

test("a redrive keeps the history, and takes only jobs dead by its cutoff", () => {
  const stepped = withLines(run(queued()), [{ kind: "step", name: "s", began: 0, position: 0 }]);
  const dead = end(stepped, { type: "dead", reason: "permanent", error });
  expect(redrive(dead, 999, 5000)).toBeUndefined();
  const kept = { errors: dead.errors, journal: stepped.journal, incarnation: dead.incarnation };
  expect(redrive(dead, 1000, 5000)).toMatchObject({ state: "queued", failures: 0, ...kept });
});

test("only a job that never started expires", () => {
  const job = queued({ expiresAt: 2000 });
  expect(expire(job, 1999)).toBeUndefined();
  expect(expire(job, 2000)).toMatchObject({ state: "cancelled", reason: "expired" });
  expect(expire(end(run(job), { type: "released", seconds: 0 }), 2000)?.state).toBe("cancelled");
  expect(expire(end(run(job), { type: "failed", error }), 2000)).toBeUndefined();
});

test("a job with every part at its limit fits an Azure row, and keeps its first and last errors", () => {
  const wide = (length: number) => "\0".repeat(length);
  const label = wide(MAX.keyCharacters);
  const quotes = (bytes: number) => `"${'\\"'.repeat(bytes / 2 - 1)}"`;
  const headers = { h: "x".repeat(2 * MAX.headerBytes) };
  let job = queued({ key: label, orderKey: label, group: label, headers });
  for (let i = 0; i < 100; i++) {
    const error = { message: i + wide(9000), stack: wide(9000) };
    job = end(run(job), { type: "failed", error }, { ...policy, attempts: 999 });
  }
  const blob = { blob: `jobs/${"q".repeat(49)}/${origin.id}/${"t".repeat(16)}`, size: MAX.bytes };
  const step = { kind: "step", name: wide(MAX.stepNameCharacters), began: 0, position: 0, at: 0 };
  const fill = (bytes: number, item) => Array(Math.floor(bytes / jsonBytes([item]))).fill(item);
  // The row's lines are just short of a page, and the largest line has been added.
  const journal = {
    pages: Array(64).fill(blob),
    lines: [...fill(ROW_LINE_BYTES, step), { ...step, value: quotes(INLINE_BYTES) }],
    waits: fill(MAX.openWaitBytes, { kind: "sleep", name: "s", began: 0, until: 0 }),
  };
  const full = {
    ...job,
    payload: undefined,
    journal,
    sends: [{ name: step.name, serial: 0, list: quotes(INLINE_BYTES) }],
    progress: quotes(MAX.progressBytes),
    result: quotes(INLINE_BYTES),
  };
  const fields = { ...encodeRecord(full), payload: new Uint8Array(INLINE_BYTES) };
  expect(() => checkRow("0|queue", `job|${origin.id}`, fields)).not.toThrow();
  expect([job.errors[0]!.attempt, job.errors.at(-1)!.attempt]).toEqual([1, 100]);
});
