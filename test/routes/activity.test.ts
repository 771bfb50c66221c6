import { expect, test, vi } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { countOutcomes } from "../../shared/records/activity.js";
import { memoryApp } from "../support/memory-app.js";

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
