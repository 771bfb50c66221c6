import { expect, test } from "vitest";
import { defineQueue } from "../../shared/memory/index.js";
import { memoryApp } from "../support/memory-app.js";
import { expectProblem, times } from "../support/rig.js";

const newApp = () => memoryApp({ queues: [defineQueue({ name: "work", handler() {} })] });
const DEBOUNCE = "debounceKey=a&debounceSeconds=5";

test.for([
  ["priority=urgent", /priority: must be "high", "normal" or "low"/],
  ["tenant=", /tenant: must not be empty/],
  [`tenant=${"x".repeat(1025)}`, /tenant: may have 1024 characters/],
  ["debounceKey=a", /both debounceKey and debounceSeconds/],
  ["debounceMaxSeconds=5", /both debounceKey and debounceSeconds/],
  ["debounceKey=a&debounceSeconds=0", /debounceSeconds/],
  [`${DEBOUNCE}&debounceMaxSeconds=4`, /debounceMaxSeconds: must not be less/],
  [`${DEBOUNCE}&key=k`, /debounce cannot have a key/],
  [`${DEBOUNCE}&orderKey=k`, /debounce cannot have an orderKey/],
  [`${DEBOUNCE}&delay=0`, /debounce cannot have a delay/],
  [`${DEBOUNCE}&runAt=2032-01-01T00:00Z`, /debounce cannot have a runAt/],
])(
  "a submit with a bad option, case %#, is refused and stores nothing",
  async ([query, detail]) => {
    const { api, store } = newApp();
    expectProblem(await api.post(`/queues/work/jobs?${query}`, {}), 400, "invalid_request", detail);
    expect(store.table.partitions().filter((name) => name !== "app")).toEqual([]);
  },
);

test.for([[{}], [{ concurrency: 0 }], [{ limit: 1 }]])(
  "perTenant cannot be %j",
  async ([perTenant]) => {
    const { api } = newApp();
    expectProblem(
      await api.patch("/manage/queues/work", { perTenant }),
      400,
      "invalid_request",
      /perTenant/,
    );
  },
);

test("a batch gives its tenant and priority to the items that name none", async () => {
  const { api } = newApp();
  const items = [
    { data: 0, key: "k" },
    { data: 1, key: "k", tenant: "名前", priority: "high" },
  ];
  await api.post("/queues/work/batch?tenant=acme&priority=low", items);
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
  const [ids, priorities] = [[], []];
  for (let query = ""; query !== undefined;) {
    const { jobs, cursor } = (await api.get(`/manage/queues/work/jobs?limit=2${query}`)).body;
    ids.push(...jobs.map(({ id }) => id));
    priorities.push(...jobs.map(({ priority }) => priority));
    query = cursor && `&cursor=${cursor}`;
  }
  expect([ids.length, new Set(ids).size]).toEqual([9, 9]);
  expect(priorities.slice(0, 4)).toEqual(["high", "normal", "normal", "low"]);
});
