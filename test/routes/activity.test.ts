import { expect, test, vi } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { countOutcomes } from "../../shared/records/activity.js";
import { memoryApp } from "../support/memory-app.js";
import { messagingCalls } from "../support/messaging.js";

test("a queue's activity is whole while its counts are being saved", async () => {
  const app = memoryApp({ queues: [] });
  const { api, clock, store } = app;
  countOutcomes(app.engine);
  await api.put("/manage/queues/pull", { kind: "pull" });
  await api.post("/queues/pull/jobs", {});
  const [{ receipt }] = (await api.post("/consume/pull/receive", {})).body.jobs;
  await api.post("/consume/pull/finish", { receipt });

  const commit = store.table.commit.bind(store.table);
  const slow = vi
    .spyOn(store.table, "commit")
    .mockImplementation((...values) => sleep(clock, 2000).then(() => commit(...values)));
  await clock.advance(11_000);
  expect(slow).toHaveBeenCalled();
  const { body } = await app.until(api.get("/manage/queues/pull/activity"));
  expect(body.points.reduce((sum, { done }) => sum + done, 0)).toBe(1);
});

test("a death is recent for five minutes, and is not counted again when its job is moved", async () => {
  const app = memoryApp({ queues: [] });
  const { api, clock } = app;
  countOutcomes(app.engine);
  const calls = messagingCalls(() => api);
  const { queue } = await calls.deadLetters("no");
  const to = await calls.pullQueue();
  const deaths = async () =>
    (await api.get("/manage/activity?range=day")).body.queues.map(({ dead, recent }) => [
      dead,
      recent.dead,
    ]);
  expect(await deaths()).toEqual([
    [1, 1],
    [0, 0],
  ]);

  await api.patch(`/manage/queues/${queue}`, { paused: true });
  await clock.advance(300_000);
  await app.until(api.post(`/manage/queues/${queue}/move`, { to }));
  expect((await api.counts(to)).dead).toBe(1);
  expect(await deaths()).toEqual([
    [1, 0],
    [0, 0],
  ]);
});
