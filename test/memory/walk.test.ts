import { expect, it } from "vitest";
import { toBase64, toBytes } from "../../shared/base/text.js";
import { requireQueue } from "../../shared/records/queues.js";
import { dueRanges, idOf, indexRange, queuedRanges } from "../../shared/records/rows.js";
import { decodeCursor, encodeCursor, readPage } from "../../shared/records/walk.js";
import { items } from "../support/lists.js";
import { inMemoryApp } from "./one-queue.js";

/** Due jobs of these priorities, none of which has a wake-up. */
async function withJobs(priorities = ["normal"], handler?) {
  const { work, app } = inMemoryApp(handler);
  await app.api.patch("/manage/queues/work", { paused: true });
  const priorityOf = (n) => priorities[n % priorities.length];
  const { jobs } = await work.sendMany(
    items(200, (n) => ({ key: `k${n}`, priority: priorityOf(n) })),
  );
  await app.advance(2);
  return {
    app,
    ids: jobs.map(({ id }) => id).sort(),
    queue: await requireQueue(app.engine, "work"),
  };
}

it.each([1, 3, 1000])(
  "a walk in pages of %i meets each job once, through its cursors",
  async (limit) => {
    const { app, ids, queue } = await withJobs(["high", "normal", "low"]);
    for (const ranges of [queuedRanges(queue), dueRanges(queue, app.clock.now())]) {
      const seen = [];
      for (let cursor = encodeCursor({ shard: 0 }); cursor;) {
        const { position } = decodeCursor(cursor);
        const { rows, next } = await readPage(app.engine, queue, ranges, position, limit);
        seen.push(...rows.map(idOf));
        cursor = next && encodeCursor(next);
      }
      expect(seen.sort()).toEqual(ids);
    }
  },
);

it("a route refuses the cursors of another route, and those of 0.2.0", async () => {
  const { app } = await withJobs();
  await app.api.put("/manage/queues/onto", { kind: "pull" });
  for (const [route, body, cursors] of [
    ["move", { to: "onto" }, [encodeCursor({ shard: 1 }, "123"), "3.", ""]],
    ["discard", { all: true }, [encodeCursor({ shard: 1 }), "123.1..", ""]],
  ])
    for (const cursor of cursors) {
      const reply = await app.api.post(`/manage/queues/work/${route}`, { ...body, cursor });
      expect([reply.status, reply.body.detail]).toEqual([
        400,
        "cursor: does not come from this route.",
      ]);
    }
});

it("a wake-up of 0.2.0 for parked jobs goes on from its shard and key", async () => {
  const ran = [];
  const { app, ids, queue } = await withJobs(["normal"], (job) => void ran.push(job.id));
  const { rows } = await readPage(app.engine, queue, [indexRange("queued")], { shard: 9 }, 5);
  await app.api.patch("/manage/queues/work", { paused: false });
  const wakeUps = app.store.queue("quayside-work");
  for (const message of await wakeUps.receive(32, 600)) await wakeUps.delete(message);
  const rest = { task: "pump", queue: "work", shard: 9, after: rows[4].key };
  await wakeUps.send(toBase64(toBytes(`quayside:2:${JSON.stringify(rest)}`)));
  await app.advance(3);
  expect(ran.sort()).toEqual(ids.filter((id) => id >= "9" && !rows.map(idOf).includes(id)));
});
