import { expect, test } from "vitest";
import { createManualClock } from "../../shared/base/manual-clock.js";
import { Gathering } from "../../shared/engine/gathering.js";

/** The times at which wake-ups that come `gapMs` apart go on. */
async function timesOf(gapMs: number, wakeUps: number, jobs: number) {
  const clock = createManualClock(0);
  const gathering = new Gathering();
  const times = [];
  for (let n = 0; n < wakeUps; n++) {
    void Promise.resolve(gathering.wait(clock, jobs)).then(() => times.push(clock.now()));
    await clock.advance(gapMs);
  }
  await clock.advance(1000);
  return times;
}

test("wake-ups that are far apart never wait", async () => {
  expect(await timesOf(100, 7, 8)).toEqual([0, 100, 200, 300, 400, 500, 600]);
});

test("a stream of wake-ups goes on in groups, in its order", async () => {
  expect(await timesOf(70, 8, 8)).toEqual([0, 70, 140, 410, 410, 410, 620, 620]);
});

test("a full group goes on at once, and the next gathers for its whole time", async () => {
  expect(await timesOf(10, 14, 32)).toEqual([0, ...Array(12).fill(120), 330]);
});
