import fc from "fast-check";
import { expect, test } from "vitest";
import { admit, type Gate } from "../../shared/model/limiter-rules.js";
import { mostInWindow } from "../support/downstream.js";

const SEEDED = { seed: 20261231, numRuns: 300 };
const holders = (count: number, prefix = "h") =>
  Array.from({ length: count }, (_, i) => `${prefix}${i}`);

test("no window is granted more than the rate's limit, whatever the pauses between requests", () => {
  const rates = fc.record({
    limit: fc.integer({ min: 1, max: 200 }),
    perSeconds: fc.constantFrom(0.1, 1, 5, 60),
  });
  const gaps = fc.array(fc.oneof(fc.nat(60), fc.nat(60), fc.nat(100_000)), {
    minLength: 200,
    maxLength: 400,
  });
  const property = fc.property(rates, gaps, (rate, pauses) => {
    let gate: Gate = { slots: {} };
    let now = Date.UTC(2031, 0);
    const starts = pauses.flatMap((pause) => {
      now += pause;
      const result = admit(gate, { rate }, { holders: holders(50), leaseEnd: now + 1000 }, now);
      gate = result.gate;
      return result.admission.granted.map(() => now);
    });
    expect(starts.length).toBeGreaterThan(0);
    expect(mostInWindow(starts, rate.perSeconds * 1000)).toBeLessThanOrEqual(rate.limit);
  });
  fc.assert(property, SEEDED);
});

test("a caller that returns when told gets over 93% of the rate", () => {
  let gate: Gate = { slots: {} };
  let starts = 0;
  for (let now = 0; now < 60_000;) {
    const result = admit(
      gate,
      { rate: { limit: 20, perSeconds: 1 } },
      { holders: holders(9), leaseEnd: 0 },
      now,
    );
    gate = result.gate;
    starts += result.admission.granted.length;
    now = result.admission.retryAt! + 15;
  }
  expect(starts / (20 * 60)).toBeGreaterThan(0.93);
});

test("slots are held until their lease ends, and a repeated request takes no more", () => {
  const request = { holders: holders(3), leaseEnd: 1000 };
  const first = admit({ slots: {} }, { concurrency: 2 }, request, 0);
  expect(first.admission.granted).toEqual(["h0", "h1"]);
  expect(admit(first.gate, { concurrency: 2 }, request, 1).gate.slots).toEqual(first.gate.slots);
  const rival = { holders: holders(3, "r"), leaseEnd: 5000 };
  expect(admit(first.gate, { concurrency: 2 }, rival, 999).admission.granted).toEqual([]);
  expect(admit(first.gate, { concurrency: 2 }, rival, 1000).admission.granted).toEqual([
    "r0",
    "r1",
  ]);
});

test("one pump waits for the rate, and another takes over only when it is late or called", () => {
  const limits = { rate: { limit: 1, perSeconds: 10 } };
  const ask = (gate: Gate, id: string, now: number, called = false) =>
    admit(gate, limits, { holders: holders(2), leaseEnd: 0, pump: { id, called } }, now);
  const { gate, admission } = ask({ slots: {} }, "owner", 0);
  const at = admission.retryAt!;
  expect(ask(gate, "newcomer", at).admission).toEqual({ granted: [], backlog: true });
  expect(ask(gate, "sweep", 1000, true).admission.retryAt).toBeUndefined();
  expect(ask(gate, "message", at, true).admission.granted).toHaveLength(1);
  expect(ask(gate, "newcomer", at + 3000).admission.granted).toHaveLength(1);
});
