import fc from "fast-check";
import { expect, test } from "vitest";
import { pacing, reserve, reserveAgain, type Limiter } from "../../shared/model/limiter-rules.js";
import { mostInWindow } from "../support/downstream.js";

const SEEDED = { seed: 20261231, numRuns: 300 };
const holders = (count: number, prefix = "h") =>
  Array.from({ length: count }, (_, i) => `${prefix}${i}`);
const asking = (names: string[], extra = {}) => ({
  ...{ holders: names, more: false, leaseEnd: 1000, released: [], held: [], leadMs: 0 },
  scheduler: { id: "owner", takesOver: false },
  ...extra,
});

test("no window sees more starts than the limit, however late or unused the reservations are", () => {
  const rates = fc.record({
    limit: fc.integer({ min: 1, max: 200 }),
    perSeconds: fc.constantFrom(0.1, 1, 5, 60),
  });
  const rounds = fc.array(
    fc.record({
      pause: fc.oneof(fc.nat(60), fc.nat(60), fc.nat(100_000)),
      lateness: fc.constantFrom(0, 0.5, 1),
      lastOne: fc.constantFrom("starts", "is given back", "misses its time"),
    }),
    { minLength: 100, maxLength: 200 },
  );
  const property = fc.property(rates, rounds, (rate, steps) => {
    let limiter: Limiter = { slots: {} };
    let now = Date.UTC(2031, 0);
    let released = [];
    const starts = steps.flatMap(({ pause, lateness, lastOne }, round) => {
      now += pause;
      const result = reserve(
        limiter,
        { rate },
        asking(holders(50, `${round}-`), { released }),
        now,
      );
      const { reservations } = result.grant;
      ({ limiter } = result);
      released = lastOne === "is given back" ? reservations.splice(-1) : [];
      if (lastOne === "misses its time") {
        const again = reserveAgain(limiter, rate, reservations.splice(-1), 0, now);
        ({ limiter } = again);
        reservations.push(...(again.reservations ?? []));
      }
      return reservations.map(({ startAt }) => startAt + lateness * pacing(rate).lateMs);
    });
    expect(
      mostInWindow(
        starts.sort((a, b) => a - b),
        rate.perSeconds * 1000,
      ),
    ).toBeLessThanOrEqual(rate.limit);
  });
  fc.assert(property, SEEDED);
});

test("a caller that returns when told gets over 93% of the rate", () => {
  let limiter: Limiter = { slots: {} };
  let starts = 0;
  for (let now = 0; now < 60_000;) {
    const result = reserve(
      limiter,
      { rate: { limit: 20, perSeconds: 1 } },
      asking(holders(20)),
      now,
    );
    ({ limiter } = result);
    starts += result.grant.reservations.length;
    now = result.grant.retryAt + 80;
  }
  expect(starts / (20 * 60)).toBeGreaterThan(0.93);
});

test("slots are held until their lease ends or while their job runs, and a repeat takes no more", () => {
  const granted = ({ grant }) => grant.reservations.map(({ holder }) => holder);
  const limits = { concurrency: 2 };
  const first = reserve({ slots: {} }, limits, asking(holders(3)), 0);
  expect(granted(first)).toEqual(["h0", "h1"]);
  expect(reserve(first.limiter, limits, asking(holders(3)), 1).limiter.slots).toEqual(
    first.limiter.slots,
  );
  expect(granted(reserve(first.limiter, limits, asking(holders(3, "r")), 999))).toEqual([]);
  expect(granted(reserve(first.limiter, limits, asking(holders(3, "r")), 1000))).toEqual([
    "r0",
    "r1",
  ]);
  expect(
    granted(reserve(first.limiter, limits, asking(holders(3, "r"), { held: ["h0"] }), 1000)),
  ).toEqual(["r0"]);
});

test("one scheduler waits for the rate, and another takes over only when it is late or called", () => {
  const limits = { rate: { limit: 1, perSeconds: 3600 } };
  const ask = (limiter: Limiter, id: string, now: number, takesOver = false) =>
    reserve(limiter, limits, asking(holders(2), { scheduler: { id, takesOver } }), now);
  const { limiter } = ask({ slots: {} }, "owner", 0);
  const { at } = limiter.waiter;
  expect(ask(limiter, "newcomer", at).grant).toMatchObject({ reservations: [], backlog: true });
  expect(ask(limiter, "sweep", 1000, true).grant.retryAt).toBeUndefined();
  expect(ask(limiter, "message", at, true).grant.reservations).toHaveLength(1);
  expect(ask(limiter, "newcomer", at + 3001).grant.reservations).toHaveLength(1);
});
