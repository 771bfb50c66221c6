/**
 * Counts outcomes and storage requests for the whole app. Each instance counts in memory and adds
 * its share to one row now and then, so no job pays for a write. A crash loses the last share.
 */
import { all } from "../base/tasks.js";
import { isoTime } from "../base/text.js";
import { countOutcome } from "../base/tracing.js";
import { EVERY_JOB, type Engine, type JobChange } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import type { Activity } from "../model/api.js";
import { noHistory, RANGES, type History, type PlotRange, type Sums } from "../model/activity.js";
import { controlPartition } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { APP_PARTITION, readDocument, updateDocument, type Address } from "./documents.js";

const FLUSH_EVERY_MS = 10_000;

export const OUTCOMES = ["done", "failed", "interrupted", "dead", "cancelled"] as const;
type Outcome = (typeof OUTCOMES)[number];

const REQUESTS: Address = { partition: APP_PARTITION, key: "requests" };

function historyAddress(storageName: string): Address {
  return { partition: controlPartition({ storageName }), key: "history" };
}

function add(a: Sums = {}, b: Sums = {}): Sums {
  const sums = { ...a };
  for (const [name, count = 0] of Object.entries(b)) sums[name] = (sums[name] ?? 0) + count;
  return sums;
}

function merge(a: History, b: History, now: number): History {
  const series = (range: PlotRange): Record<string, Sums> => {
    const oldest = Math.floor(now / RANGES[range].stepMs) - RANGES[range].steps;
    const steps = Object.keys({ ...a[range], ...b[range] }).filter((step) => Number(step) > oldest);
    return Object.fromEntries(steps.map((step) => [step, add(a[range][step], b[range][step])]));
  };
  return { totals: add(a.totals, b.totals), hour: series("hour"), day: series("day") };
}

/** `failed` counts every attempt that failed, so a job's last attempt counts as `failed` and as `dead`. */
function outcomesOf({ before, after }: JobChange): Outcome[] {
  if (!after || before?.state === after.state) return [];
  // A job that arrives by a move was counted where it ended.
  if (!before && after.movedFrom) return [];
  const outcomes: Outcome[] = [];
  if (before && after.interruptions > before.interruptions) outcomes.push("interrupted");
  else if (
    before?.state === "running" &&
    (after.state === "dead" || after.failures > before.failures)
  ) {
    outcomes.push("failed");
  }
  if (after.state !== "queued" && after.state !== "running") outcomes.push(after.state);
  return outcomes;
}

export function countOutcomes(engine: Engine): void {
  engine.changes.on(EVERY_JOB, (change) => {
    const { name, storageName } = change.queue;
    const { histories } = engine.activity;
    for (const outcome of outcomesOf(change)) {
      const history = histories.get(storageName) ?? noHistory();
      histories.set(storageName, history);
      const steps = (["hour", "day"] as const).map((range) => {
        return (history[range][Math.floor(engine.clock.now() / RANGES[range].stepMs)] ??= {});
      });
      for (const sums of [history.totals, ...steps]) sums[outcome] = (sums[outcome] ?? 0) + 1;
      countOutcome(name, outcome);
      scheduleFlush(engine);
    }
  });
}

export function countRequest(engine: Engine, service: string): void {
  const { requests } = engine.activity;
  requests[service] = (requests[service] ?? 0) + 1;
  scheduleFlush(engine);
}

function scheduleFlush(engine: Engine): void {
  const state = engine.activity;
  if (state.armed) return;
  state.armed = true;
  engine.clock.after(FLUSH_EVERY_MS, () => {
    void flushActivity(engine).then(() => {
      state.armed = false;
      if (state.histories.size > 0) scheduleFlush(engine);
    });
  });
}

/** Saves this instance's counts. What cannot be saved waits for the next time. */
export async function flushActivity(engine: Engine): Promise<void> {
  const state = engine.activity;
  const { histories, requests } = state;
  Object.assign(state, { histories: new Map(), requests: {} });
  const now = engine.clock.now();

  const saves: Promise<unknown>[] = [...histories].map(([name, history]) =>
    updateDocument<History>(engine, historyAddress(name), (stored) =>
      merge(stored ?? noHistory(), history, now),
    ).catch(() => {
      state.histories.set(name, merge(history, state.histories.get(name) ?? noHistory(), now));
    }),
  );
  if (Object.keys(requests).length > 0) {
    saves.push(
      openNamespace(engine)
        .then(() => updateDocument<Sums>(engine, REQUESTS, (stored) => add(stored, requests)))
        .catch(() => {
          state.requests = add(state.requests, requests);
        }),
    );
  }
  await (state.saving = all([state.saving, ...saves]).then(() => {}));
}

async function readHistory(engine: Engine, { storageName }: Queue): Promise<History> {
  return (await readDocument<History>(engine, historyAddress(storageName))) ?? noHistory();
}

export async function outcomeTotals(engine: Engine, queue: Queue): Promise<Sums> {
  return (await readHistory(engine, queue)).totals;
}

export async function requestTotals(engine: Engine): Promise<Sums> {
  return (await readDocument<Sums>(engine, REQUESTS)) ?? {};
}

/** A queue's plots, all from one read. */
export async function activityOf(
  engine: Engine,
  queue: Queue,
  now = engine.clock.now(),
): Promise<Record<PlotRange, Activity>> {
  // Counts that are being saved are neither in memory nor surely in storage, so read between saves.
  let saving: Promise<void>;
  let stored: History;
  do {
    await (saving = engine.activity.saving);
    stored = await readHistory(engine, queue);
  } while (saving !== engine.activity.saving);
  const history = merge(
    stored,
    engine.activity.histories.get(queue.storageName) ?? noHistory(),
    now,
  );
  return { hour: plotOf(history, "hour", now), day: plotOf(history, "day", now) };
}

function plotOf(history: History, range: PlotRange, now: number): Activity {
  const { stepMs, steps } = RANGES[range];
  const points = Array.from({ length: steps }, (_, i) => {
    const step = Math.floor(now / stepMs) - steps + 1 + i;
    const { done = 0, failed = 0, interrupted = 0, dead = 0 } = history[range][step] ?? {};
    return { at: isoTime(step * stepMs), done, failed: failed + interrupted, dead };
  });
  return { stepSeconds: stepMs / 1000, points };
}
