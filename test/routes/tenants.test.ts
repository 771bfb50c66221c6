import { expect, test } from "vitest";
import { defineQueue } from "../../shared/memory/index.js";
import { pagesOf } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { expectProblem, times } from "../support/rig.js";

const newApp = () => memoryApp({ queues: [defineQueue({ name: "work", handler() {} })] });

test.for([[{}], [{ concurrency: 0 }], [{ limit: 1 }]])(
  "perTenant cannot be %j",
  async ([perTenant]) => {
    const reply = await newApp().api.patch("/manage/queues/work", { perTenant });
    expectProblem(reply, 400, "invalid_request", /perTenant/);
  },
);

test("a batch gives its tenant and priority to the items that name none", async () => {
  const { api } = newApp();
  const batch = [
    { data: 0, key: "k" },
    { data: 1, key: "k", tenant: "名前", priority: "high" },
  ];
  await api.post("/queues/work/batch?tenant=acme&priority=low", batch);
  const find = async (tenant) =>
    (await api.get(`/manage/queues/work/jobs?key=k&tenant=${tenant}`)).body.jobs;
  expect(await find("acme")).toMatchObject([{ tenant: "acme", priority: "low" }]);
  expect(await find("名前")).toMatchObject([{ tenant: "名前", priority: "high" }]);
  expect(await find("other")).toEqual([]);
});

test("operators count, page through and rank the jobs of all tenants", async () => {
  const { api } = newApp();
  await api.post("/queues/work/batch", [
    ...times(5, (data) => ({ data, tenant: "big", orderKey: "k" })),
    ...times(3, (data) => ({ data, priority: ["high", "normal", "low"][data] })),
    { data: 0, tenant: "small", delay: 60 },
  ]);
  expect((await api.counts("work")).queued).toBe(9);
  expect((await api.get("/manage/queues/work/tenants")).body).toMatchObject({
    tenants: [
      { tenant: "big", queued: 5, running: 0 },
      { queued: 3 },
      { tenant: "small", queued: 1 },
    ],
    partial: false,
  });
  const read = async (cursor = "") =>
    (await api.get(`/manage/queues/work/jobs?limit=2${cursor && `&cursor=${cursor}`}`)).body;
  const jobs = (await pagesOf(read)).flatMap(({ jobs }) => jobs);
  const [ids, priorities] = ["id", "priority"].map((field) => jobs.map((job) => job[field]));
  expect([ids.length, new Set(ids).size]).toEqual([9, 9]);
  expect(priorities.slice(0, 4)).toEqual(["high", "normal", "normal", "low"]);
});
