import { expect, test } from "vitest";
import { inParallel, times, useRig } from "../e2e/core/rig.js";
import { fixture } from "../support/host.js";
import { seeded } from "../support/seeded.js";
import { until } from "../support/wait.js";

const rig = useRig({ app: fixture("saga") });

test("200 orders that are cancelled at random moments across a kill are all refunded and released", async () => {
  const random = seeded(27);
  const { gate, open } = rig.gate();
  // The kill finds some orders in each step, and some in each undo.
  const held = ["reserve", "charge", "refund", "release"];
  const orders = times(200, (n) => ({
    ms: Math.floor(200 * random()),
    gates: held[n % 25] ? { [held[n % 25]]: gate } : {},
  }));
  const ids = await rig.submitAll("purchases", orders);
  const cancel = (id) => rig.api.delete(`/queues/purchases/jobs/${id}`);
  const keysOf = (journal, id, event) => [
    ...new Set(journal.flatMap((e) => (e.id === id && e.event === event ? e.detail : []))),
  ];

  // Each is cancelled once the services have had so many calls in all, or else after the kill.
  const moments = ids.map((id, n) => {
    const isHeldInUndo = n % 25 === 2 || n % 25 === 3;
    return { id, calls: isHeldInUndo ? 1 : Math.floor(450 * random()), isHeldInUndo };
  });
  const [early, late] = [true, false].map((is) =>
    moments.filter(({ calls }) => calls < 280 === is),
  );
  const inUndo = early.filter(({ isHeldInUndo }) => isHeldInUndo);
  const atRandom = early.filter((one) => !one.isHeldInUndo).sort((a, b) => a.calls - b.calls);
  await inParallel(atRandom, 8, async ({ id, calls }) => {
    await until(() => rig.journal().length >= calls, { interval: 10 });
    await cancel(id);
  });
  for (const { id } of inUndo) {
    await until(() => keysOf(rig.journal(), id, "charge").length > 0);
    await cancel(id);
  }
  const isHeld = (event) =>
    rig.journal().some((e) => e.event === event && orders[ids.indexOf(e.id)].gates[event]);
  await until(() => held.every(isHeld));
  await rig.kill(rig.hosts[0]);
  open();
  await rig.addHost();
  await inParallel(late, 8, ({ id }) => cancel(id));
  await rig.drained("purchases", { sweeping: true });

  expect(await rig.list("purchases", "cancelled")).toHaveLength(200);
  const journal = rig.journal();
  const each = (event) => ids.map((id) => keysOf(journal, id, event));
  expect([each("refund"), each("release")]).toEqual([each("charge"), each("reserve")]);
  for (const id of ids) {
    const events = journal.filter((e) => e.id === id).map(({ event }) => `${event} `);
    expect(events.join("")).toMatch(/^((reserve )+((charge )+(refund )+)?(release )+)?$/);
  }
  // Each hardship did happen.
  const wasRepeated = (event) =>
    ids.some((id) => journal.filter((e) => e.id === id && e.event === event).length > 1);
  expect(held.filter(wasRepeated)).toEqual(held);
});
