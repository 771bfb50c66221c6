import { expect, test } from "vitest";
import { inParallel, messages, times, useRig } from "../e2e/core/rig.js";
import { fixture } from "../support/host.js";
import { until } from "../support/wait.js";

const rig = useRig({ app: fixture("saga") });

/**
 * An approver answers yes or no, or stays silent for two days. The carrier's step has two tries, so
 * it outlasts one outage and not two. After two, the carrier would ship if it were asked again.
 */
const KINDS = [
  { approved: true, outages: 0, ends: "shipped" },
  { approved: true, outages: 1, ends: "shipped" },
  { approved: true, outages: 2, ends: "refunded" },
  { approved: false, outages: 0, ends: "refunded" },
  { approved: undefined, outages: 0, ends: "refunded", days: 2 },
];

test("200 orders are each charged once, and shipped or refunded, across two kills and a deployment", async () => {
  const [first, second] = [rig.gate(), rig.gate()];
  // The first kill finds some orders in their charge. The second finds some in their refund or mail.
  const gatesOf = (n) =>
    [{ charge: first.gate }, { refund: second.gate }, { mail: second.gate }][n % 23] ?? {};
  const orders = times(200, (n) => ({
    ...{ days: 1000, gates: gatesOf(n), hasTypo: n % 3 === 0 },
    ...KINDS[n % KINDS.length],
  }));
  const ids = await rig.submitAll("orders", orders);
  for (const [n, id] of ids.entries()) orders[n].id = id;

  const noted = (event) => new Set(rig.journal().flatMap((e) => (e.event === event ? e.id : [])));
  const allHave = (event, some) => some.map(({ id }) => id).every(Set.prototype.has, noted(event));
  const answer = (some, key, dataOf) =>
    inParallel(some, 8, async (order) => {
      const path = `/queues/orders/jobs/${order.id}/events/approval`;
      const reply = await rig.api.post(path, dataOf(order), { "idempotency-key": key });
      expect(reply.status, reply.text).toBe(202);
    });
  async function restart({ open }, env?) {
    await rig.kill(rig.hosts[0]);
    open();
    await rig.addHost({ env });
  }

  await until(() => noted("charge").size === 200 && noted("remind").size > 0);
  await restart(first);

  const answered = orders.filter(({ approved }) => approved !== undefined);
  const typos = answered.filter(({ hasTypo }) => hasTypo);
  const late = answered.filter(({ gates }, n) => n % 4 === 0 && !gates.refund && !gates.mail);
  const early = answered.filter((order) => !late.includes(order));
  await answer(typos, "typo", ({ approved }) => ({ aproved: approved }));
  await answer(early, "answer", ({ approved }) => ({ approved }));
  const doomed = early.filter(({ outages }) => outages === 2);
  const sweepUntil = (check) =>
    until(async () => check() || (await rig.api.sweep(), false), { interval: 500 });
  await sweepUntil(() => allHave("refund", doomed) && allHave("remind", late));
  await restart(second, { SCREENS: "1" });

  await answer(late, "answer", ({ approved }) => ({ approved }));
  await rig.drained("orders", { sweeping: true });

  expect((await rig.list("orders", "dead")).map(messages)).toEqual([]);
  const done = new Map((await rig.list("orders", "done")).map((job) => [job.id, job]));
  const journal = rig.journal();
  const callsOf = (id, event) => journal.filter((e) => e.id === id && e.event === event);
  /** How often a service acted, which is once for each key. */
  const count = (id, event) => new Set(callsOf(id, event).map(({ detail }) => detail)).size;
  expect(
    ids.map((id) => [
      done.get(id)?.result,
      ...["charge", "ship", "refund"].map((e) => count(id, e)),
    ]),
  ).toEqual(orders.map(({ ends }) => (ends === "shipped" ? [ends, 1, 1, 0] : [ends, 1, 0, 1])));
  expect(new Set(journal.flatMap((e) => (e.event === "charge" ? e.detail : []))).size).toBe(200);

  // Each hardship did happen.
  const wasRepeated = (event, some) => some.some(({ id }) => callsOf(id, event).length > 1);
  expect([wasRepeated("charge", orders), wasRepeated("refund", doomed)]).toEqual([true, true]);
  expect(late.map(({ id }) => count(id, "screen"))).toEqual(late.map(() => 1));
  const silent = orders.filter(({ approved }) => approved === undefined);
  expect(silent.map(({ id }) => count(id, "remind"))).toEqual(silent.map(() => 2));
  const setAside = await inParallel(typos, 8, async ({ id }) =>
    (await rig.api.job("orders", id)).events.flatMap(({ key, setAside }) => (setAside ? key : [])),
  );
  expect(setAside).toEqual(typos.map(() => ["typo"]));
});
