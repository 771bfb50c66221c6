import { afterEach, expect, test, vi } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { createManualClock } from "../../shared/base/manual-clock.js";

afterEach(() => void vi.unstubAllGlobals());

test("timers fire by time, then in the order set, unless cancelled", () => {
  const clock = createManualClock(0);
  const fired: string[] = [];
  const set = (name: string, ms: number) =>
    clock.after(ms, () => fired.push(`${name}@${clock.now()}`));
  set("last", 20);
  for (const name of "abc") set(name, 10);
  set("cancelled", 5)();
  expect(clock.nextTimerAt()).toBe(10);
  set("overdue", -1);
  while (clock.fireNext());
  expect(fired).toEqual(["overdue@0", "a@10", "b@10", "c@10", "last@20"]);
  expect(clock.nextTimerAt()).toBeUndefined();
});

test.each([
  ["Node", setImmediate],
  ["a runtime with no setImmediate", undefined],
])("in %s, advancing follows chains of sleeps and stops on time", async (_, immediate) => {
  vi.stubGlobal("setImmediate", immediate);
  const clock = createManualClock(0);
  const woke: number[] = [];
  void (async () => {
    for (;;) {
      for (let step = 0; step < 100; step++) await Promise.resolve();
      await sleep(clock, 10);
      woke.push(clock.now());
    }
  })();
  await clock.advance(35);
  expect([woke, clock.now()]).toEqual([[10, 20, 30], 35]);
  await clock.advance(5);
  expect(woke.at(-1)).toBe(40);
});

test.each([-1, NaN, Infinity])("it refuses to advance by %s", async (ms) => {
  await expect(createManualClock().advance(ms)).rejects.toThrow(RangeError);
});
