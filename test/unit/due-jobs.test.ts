import { expect, test } from "vitest";
import { DueJobs, EVERY_RANK } from "../../shared/engine/due-jobs.js";
import { laneFor, tenantIdOf } from "../../shared/model/lanes.js";

test("a low job's wake-up does not pass the high jobs that were parked a moment ago", async () => {
  const due = new DueJobs("0");
  const jobs = [{ id: "a", lane: laneFor("high"), runAt: 0 }];
  const read = async () => ({ jobs, cut: new Map(), gaps: [], covers: () => true });
  await due.refresh(1000, { ranks: EVERY_RANK, hasWakeUps: false }, read);
  due.clear();
  due.add([{ id: "b", lane: laneFor("low") }], 1100);
  const ranks = due.planRead(1100, true);
  if (ranks > 0) await due.refresh(1100, { ranks, hasWakeUps: false }, read);
  expect(due.take(2).map(({ id }) => id)).toEqual(["a", "b"]);
  expect(due.planRead(1100, true)).toBe(0);
});

test("a wake-up has its tenant asked for again, even if its job is in the list already", () => {
  const due = new DueJobs("0");
  const job = { id: "a", lane: laneFor("normal", "acme") };
  due.add([job], 0);
  due.parked.add(new Map([[tenantIdOf(job.lane), Infinity]]));
  expect(due.upcoming(1).jobs).toEqual([]);
  due.add([job], 0);
  expect(due.upcoming(1).jobs).toMatchObject([job]);
});
