import { expect, test } from "vitest";
import { DueJobs, EVERY_RANK } from "../../shared/engine/due-jobs.js";
import { laneFor } from "../../shared/model/lanes.js";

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
