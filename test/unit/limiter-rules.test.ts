import fc from "fast-check";
import { expect, test } from "vitest";
import { groupBy } from "../../shared/base/tasks.js";
import { laneFor, PLAIN_LANE } from "../../shared/model/lanes.js";
import * as rules from "../../shared/model/limiter-rules.js";
import { pacing, type Limiter } from "../../shared/model/limiter.js";
import { mostInWindow } from "../support/downstream.js";

const SEEDED = { seed: 20261231, numRuns: 300 };
const holders = (count: number, prefix = "h") =>
  Array.from({ length: count }, (_, i) => `${prefix}${i}`);
const asking = (names: string[], extra = {}) => ({
  jobs: names.map((holder) => ({ holder, lane: PLAIN_LANE })),
  leaseEnd: 1000,
  released: [],
  held: [],
  leadMs: 0,
  scheduler: { id: "owner", intent: "starts", isListed: true },
  ...extra,
});

/** Applies a rule to a copy of a queue's own limiter. */
function onCopy(rule, before: Limiter, limits, ...rest) {
  const limiter = structuredClone(before);
  const grant = rule({ queue: limiter, tenants: {} }, { name: "work", ...limits }, ...rest);
  return { limiter, grant };
}
const reserve = (...values) => onCopy(rules.reserve, ...values);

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
      const request = asking(holders(50, `${round}-`), { released });
      const result = reserve(limiter, { rate }, request, now);
      const { reservations } = result.grant;
      ({ limiter } = result);
      released = lastOne === "is given back" ? reservations.splice(-1) : [];
      if (lastOne === "misses its time") {
        const missed = reservations.splice(-1);
        const again = onCopy(rules.reserveAgain, limiter, { rate }, missed, 0, now);
        ({ limiter } = again);
        reservations.push(...(again.grant ?? []));
      }
      return reservations.map(({ startAt }) => startAt + lateness * pacing(rate).lateMs);
    });
    expect(mostInWindow(starts, rate.perSeconds * 1000)).toBeLessThanOrEqual(rate.limit);
  });
  fc.assert(property, SEEDED);
});

test("a caller that returns when told gets over 93% of the rate", () => {
  let limiter: Limiter = { slots: {} };
  let starts = 0;
  const rate = { limit: 20, perSeconds: 1 };
  for (let now = 0; now < 60_000;) {
    const result = reserve(limiter, { rate }, asking(holders(20)), now);
    ({ limiter } = result);
    starts += result.grant.reservations.length;
    now = result.grant.stop.retryAt + 80;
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
  const rivalsAt = (now, extra?) =>
    granted(reserve(first.limiter, limits, asking(holders(3, "r"), extra), now));
  expect(rivalsAt(999)).toEqual([]);
  expect(rivalsAt(1000)).toEqual(["r0", "r1"]);
  expect(rivalsAt(1000, { held: ["h0"] })).toEqual(["r0"]);
});

test("one scheduler leads, and another takes over only when it is late or a message says so", () => {
  const ask = (limiter: Limiter, id: string, now: number, more = {}) => {
    const scheduler = { id, intent: "starts", ...more };
    return reserve(limiter, { concurrency: 1 }, asking(holders(2, id), { scheduler }), now);
  };
  const first = ask({ slots: {} }, "owner", 0);
  expect(first.grant.role).toBe("leader");

  const { limiter, grant } = ask(first.limiter, "newcomer", 2000);
  expect([grant.role, grant.reservations, limiter.backlog]).toEqual(["follower", [], true]);
  expect(ask(limiter, "another", 2000).limiter).toEqual(limiter);

  // The jobs of its wake-ups would pass those that the last leader had.
  const takenOver = { role: "leader", reservations: [], mustRead: true };
  expect(ask(limiter, "message", 2000, { takesOver: true }).grant).toMatchObject(takenOver);
  expect(ask(first.limiter, "newcomer", limiter.lead.until).grant).toMatchObject(takenOver);
});

test("a leader does not rest while a follower's job has yet to be read", () => {
  const rest = (limiter, intent) =>
    reserve(limiter, { concurrency: 1 }, asking([], { scheduler: { id: "owner", intent } }), 0);
  const told = { slots: {}, lead: { by: "owner", until: 6000 }, backlog: true };
  expect(rest(told, "rests").grant.role).toBe("leader");
  expect(rest(rest(told, "reads").limiter, "rests").limiter).toEqual({ slots: {} });
});

test("one message is sent for a start that is far off, however many instances are turned away", () => {
  const limits = { rate: { limit: 1, perSeconds: 3600 } };
  const { limiter, grant } = reserve({ slots: {} }, limits, asking(holders(2)), 0);
  expect(grant.role).toBeUndefined();
  expect(Math.round(grant.lookAt / 60_000)).toBe(60);
  const scheduler = { id: "sweep", intent: "starts", takesOver: true };
  const again = reserve(limiter, limits, asking(holders(1, "r"), { scheduler }), 60_000);
  expect([again.grant.lookAt, again.limiter]).toEqual([undefined, limiter]);
});

test("a job under three rates keeps each of them, however late it starts", () => {
  const rate = fc.record({
    limit: fc.integer({ min: 1, max: 40 }),
    perSeconds: fc.constantFrom(0.5, 1, 5),
  });
  const round = fc.record({
    pause: fc.nat(300),
    name: fc.constantFrom("one", "two"),
    tenants: fc.array(fc.constantFrom("a", "b", "c"), { minLength: 1, maxLength: 12 }),
    lateness: fc.constantFrom(0, 1),
    givesBack: fc.boolean(),
  });
  const rounds = fc.array(round, { minLength: 60, maxLength: 100 });
  const property = fc.property(rate, rate, rate, rounds, (wide, own, each, steps) => {
    const shared = { slots: {} };
    const stored = Object.fromEntries(
      ["one", "two"].map((name) => [name, { shared, queue: { slots: {} }, tenants: {} }]),
    );
    const limits = {
      rate: own,
      perTenant: { rate: each },
      sharedLimit: { name: "all", rate: wide },
    };
    const starts = [];
    const released = { one: [], two: [] };
    let now = 0;
    for (const [n, { pause, name, tenants, lateness, givesBack }] of steps.entries()) {
      const jobs = tenants.map((tenant, i) => ({
        holder: `${n}-${i}`,
        lane: laneFor("normal", tenant),
      }));
      const request = asking([], { jobs, hasTurns: n % 2 === 0, released: released[name] });
      const granted = rules
        .reserve(stored[name], { name, ...limits }, request, (now += pause))
        .reservations.filter(Boolean);
      released[name] = givesBack ? granted.splice(-1) : [];
      for (const { startAt, lateMs, tenantId } of granted)
        starts.push({ name, tenantId, at: startAt + lateness * lateMs });
    }
    for (const [{ limit, perSeconds }, keyOf] of [
      [wide, () => ""],
      [own, ({ name }) => name],
      [each, ({ name, tenantId }) => name + tenantId],
    ]) {
      for (const group of groupBy(starts, keyOf).values())
        expect(mostInWindow(group, 1000 * perSeconds, ({ at }) => at)).toBeLessThanOrEqual(limit);
    }
  });
  fc.assert(property, { ...SEEDED, numRuns: 100 });
});
