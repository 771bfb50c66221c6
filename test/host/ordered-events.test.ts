import { expect, test } from "vitest";
import { memoryApp } from "../support/memory-app.js";

test("ordered events that meet a full queue keep their order when the batch is repeated", async () => {
  const { api, until } = memoryApp({ queues: [], topics: [{ name: "news" }] });
  await api.put("/manage/queues/all", { kind: "pull" });
  await api.put("/manage/queues/small", { kind: "pull", maxLength: 1 });
  await api.put("/manage/topics/news/bindings/all", { patterns: ["#"] });
  await api.put("/manage/topics/news/bindings/small", { patterns: ["paid"] });

  const publish = (types, query) => {
    const events = types.map((type, data) => {
      return { specversion: "1.0", source: query, id: `${data}`, type, data };
    });
    const headers = { "content-type": "application/cloudevents-batch+json" };
    return api.post(`/topics/news?${query}`, events, headers);
  };
  const take = async (queue) => {
    const [job] = (await until(api.post(`/consume/${queue}/receive`, { waitSeconds: 20 }))).body
      .jobs;
    await api.post(`/consume/${queue}/finish`, { receipt: job.receipt });
    return atob(job.bodyBase64);
  };

  const types = ["paid", "paid", "shipped"];
  expect((await publish(types, "orderKey=a")).body).toMatchObject({
    code: "queue_full",
    detail: expect.stringMatching(/^2 of 3 events were refused.*Event 2: /),
  });
  await take("small");
  expect((await publish(types, "orderKey=a")).status).toBe(202);
  expect([await take("all"), await take("all"), await take("all")]).toEqual(["0", "1", "2"]);

  // Events in no order, and those after one that no repeat can mend, are still stored.
  expect((await publish(["paid", "shipped"], "group=g")).body.detail).toMatch(/^1 of 2/);
  expect((await publish(["", "shipped"], "orderKey=b")).body.detail).toMatch(/^1 of 2/);
});
