import { describe, expect, test } from "vitest";
import { z } from "zod";
import { defineQueue, PermanentError } from "../../shared/memory/index.js";
import { memoryApp } from "../support/memory-app.js";
import { expectProblem } from "./rig.js";

function setUp(handler, options = {}) {
  const work = defineQueue({ name: "work", handler, ...options });
  const child = defineQueue({ name: "child", handler: (job) => job.data });
  const app = memoryApp({ queues: [work, child] });
  app.listen();
  const ended = (id) => app.until(app.api.ended("work", id));
  return { app, api: app.api, work, ended };
}

const threeFiles = async (job) => {
  const files = [];
  while (files.length < 3) files.push(await job.waitForEvent("file"));
  return files;
};

describe("an event", () => {
  test("with a key is kept in order, whichever way the key and the job are named", async () => {
    const { api, work, ended } = setUp(threeFiles);
    const { id } = await work.send(0, { key: "import", tenant: "acme" });
    const path = `/queues/work/jobs/${id}/events/file`;
    const byKey = "/queues/work/jobs/by-key/events/file?jobKey=import&tenant=acme";
    const replies = [
      await api.post(path, "1", { "idempotency-key": '"a"' }),
      await api.post(`${path}?key=a&signature=added&signature=twice`, "1"),
      await api.post(`/manage${byKey}&key=${encodeURIComponent("語")}`, "2"),
      await api.post(byKey, "1", { "idempotency-key": "c" }),
    ];
    expect(replies.map(({ body }) => body.duplicate)).toEqual([false, true, false, false]);
    expectProblem(await api.post(`${path}?key=a`, "9"), 422, "event_reused", /"a"/);
    expectProblem(await api.post(`${path}?key=`, "9"), 400, "invalid_request", /key/);
    expect(await work.sendEvent(id, "file", 2, { key: "語" })).toEqual({ duplicate: true });
    await expect(work.sendEvent(id, "file", 2, { kye: "b" })).rejects.toThrow(/kye/);
    expect((await ended(id)).result).toEqual([1, 2, 1]);
  });

  test("is checked against its queue's events when it is sent", async () => {
    const events = { approval: z.object({ by: z.string().transform((by) => by.toUpperCase()) }) };
    const { api, work, ended } = setUp((job) => job.waitForEvent("approval"), { events });
    const { id } = await work.send(0);
    const path = `/queues/work/jobs/${id}/events`;
    expectProblem(await api.post(`${path}/aproval`, { by: "a" }), 422, "unknown_event", /aproval/);
    expectProblem(await api.post(`${path}/approval`, { bye: "a" }), 422, "schema_failed", /by/);
    await work.sendEvent(id, "approval", { by: "a" });
    expect((await ended(id)).result).toEqual({ by: "A" });
  });
});

test("a producer reads and cancels a job by its key and labels", async () => {
  const { api, work } = setUp(threeFiles);
  const plain = await work.send(0, { key: "a/b" });
  const labelled = await work.send(0, { key: "a/b", orderKey: "o", tenant: "t" });
  const path = "/queues/work/jobs/by-key?jobKey=a/b";
  expect((await api.get(path)).body.id).toBe(plain.id);
  const { body } = await api.delete(`${path}&orderKey=o&tenant=t`);
  expect(body).toMatchObject({ id: labelled.id, state: "cancelled" });
  expectProblem(await api.get(`${path}&tenant=t`), 404, "unknown_job", /orderKey/);
  expectProblem(await api.delete(`${path}&tenat=t`), 400, "invalid_request", /"tenat"/);
  expectProblem(await api.get("/queues/work/jobs/by-key"), 400, "invalid_request", /jobKey/);
  expect((await api.put(path, {})).headers.get("allow")).toBe("GET, DELETE");
});

test("a redrive runs again what its plan lists, and skips a job without that entry", async () => {
  const ran = [];
  const { api, work, ended } = setUp(async (job) => {
    for (const name of ["reserve", "charge", "mail"]) await job.step(name, () => ran.push(name));
    if (job.attempt === 1) throw new PermanentError("No.");
  });
  const { id } = await work.send(0);
  await ended(id);
  const plan = (query) => api.get(`/manage/queues/work/jobs/${id}/redrive-plan${query}`);
  const redrive = (body) => api.post("/manage/queues/work/redrive", { ids: [id], ...body });
  expect((await plan("?retrySteps=true")).body).toEqual({ steps: [] });
  expect((await plan("?from=charge")).body.steps).toEqual([{ name: "charge" }, { name: "mail" }]);
  expectProblem(await plan("?from=chrage"), 400, "invalid_request", /"chrage"/);
  expectProblem(await redrive({ retrySteps: "yes" }), 400, "invalid_request", /retrySteps/);
  const discard = await api.post("/manage/queues/work/discard", { all: true, from: "charge" });
  expectProblem(discard, 400, "invalid_request", /from/);

  expect((await redrive({ from: "chrage" })).body).toEqual({ count: 0, skipped: 1 });
  expect((await redrive({ from: "charge" })).body).toMatchObject({ count: 1 });
  expect((await ended(id)).state).toBe("done");
  expect(ran).toEqual(["reserve", "charge", "mail", "charge", "mail"]);
});

test("each use of a name lists its own children, and by default the latest does", async () => {
  const { api, work, ended } = setUp(async (job) => {
    await job.runMany("round", "child", [{ data: 1 }]);
    await job.runMany("round", "child", [{ data: 1 }, { data: 2 }]);
  });
  const { id } = await work.send(0);
  await ended(id);
  const children = (query) => api.get(`/manage/queues/work/jobs/${id}/children?name=round${query}`);
  const pages = await Promise.all(["&use=1", "&use=2", "", "&use=3"].map(children));
  expect(pages.map(({ body }) => body.jobs.length)).toEqual([1, 2, 2, 0]);
  expectProblem(await children("&use=0"), 400, "invalid_request", /use/);
});

test("the OpenAPI document has the options of events, redrives and children", async () => {
  const { paths } = (await setUp(threeFiles).api.get("/openapi.json")).body;
  const namesOf = ({ parameters }) => parameters.map(({ name }) => name);
  const job = "/manage/queues/{queue}/jobs";
  expect(namesOf(paths[`${job}/{id}/events/{name}`].post)).toContain("Idempotency-Key");
  expect(namesOf(paths[`${job}/by-key/events/{name}`].post)).toEqual(
    expect.arrayContaining(["jobKey", "key", "Idempotency-Key"]),
  );
  expect(namesOf(paths[`${job}/{id}/children`].get)).toContain("use");
  expect(namesOf(paths[`${job}/{id}/redrive-plan`].get)).toContain("retrySteps");
  const { content } = paths["/manage/queues/{queue}/redrive"].post.requestBody;
  expect(content["application/json"].schema.properties).toMatchObject({
    acceptChanges: { type: "boolean" },
    retrySteps: { type: "boolean" },
    from: { type: "string" },
  });
});
