import { expect, test } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { claim, interrupt } from "../../shared/model/transitions.js";
import { commit } from "../../shared/records/commit.js";
import { requireQueue } from "../../shared/records/queues.js";
import { StorageError } from "../../shared/storage/store.js";
import { inMemoryApp } from "./one-queue.js";

test("a claim that lands unseen, and is then decided as an interruption, leaves its shared row", async () => {
  const { app } = inMemoryApp();
  const { engine, clock, store } = app;
  const sent = await app.until(app.api.post("/queues/work/batch", [{ data: 1 }, { data: 2 }]));
  const ids = sent.body.jobs.map(({ id }) => id);
  const queue = await requireQueue(engine, "work");

  // The event hides the claim's token, and the lease ends before the job is read again.
  const { commit: write } = store.table;
  store.table.commit = async (partition, operations) => {
    store.table.commit = write;
    await write(partition, operations);
    await app.addInstance().api.post(`/queues/work/jobs/${ids[0]}/events/go`);
    await sleep(clock, 4000);
    throw new StorageError("The reply was lost.");
  };
  const lease = { holder: "holder", leaseEnd: clock.now() + 3000 };
  const decide = (job, now) => claim(job, lease, now) ?? interrupt(job, queue, now);
  const outcomes = await app.until(
    Promise.all(ids.map((id) => commit(engine, queue, { id, decide }))),
  );
  expect(outcomes.map(({ current }) => current.job.state)).toEqual(["queued", "running"]);

  const range = { from: "running|", to: "running}", limit: 10 };
  const { items } = await store.table.list(`${ids[0][0]}|work`, range);
  expect(items.map(({ fields }) => fields.ids)).toEqual([ids[1]]);
  expect(await app.until(app.api.counts("work"))).toMatchObject({ queued: 1, running: 1 });
});
