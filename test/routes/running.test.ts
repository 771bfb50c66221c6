import { describe, expect, test } from "vitest";
import { expectProblem, messages, MemoryRig } from "./rig.js";

const rig = new MemoryRig({
  jobs: { attempts: 3, backoffSeconds: 0, leaseSeconds: 6 },
  children: {},
  payments: { schema: true },
});
const cancel = (id: string) => rig.api.delete(`/queues/jobs/jobs/${id}`);

describe("cancelling", () => {
  test("a queued job keeps it from running, and keeps its key taken", async () => {
    const id = await rig.submit("jobs", "x", "?key=regret&delay=3600");
    const reply = await cancel(id);
    expect([reply.status, reply.body.state]).toEqual([200, "cancelled"]);
    expect((await cancel(id)).body).toEqual(reply.body);
    const again = await rig.api.post("/queues/jobs/jobs?key=regret", "x");
    expectProblem(again, 409, "job_cancelled", /regret.*cancelled/);
    expect(rig.events(id)).toEqual([]);
  });

  test("a job that carries on regardless records no result", async () => {
    const { gate, open } = rig.gate();
    const id = await rig.submit("jobs", { do: "hold", gate, deaf: true });
    await rig.noted(id);
    const { body: cancelled } = await cancel(id);
    open();
    await rig.until(() => rig.app.logs.join().includes(`${id} cancelled`));
    expect(await rig.api.ended("jobs", id)).toEqual(cancelled);
    expect(cancelled).not.toHaveProperty("result");
  });

  test("is refused once a job is done or dead", async () => {
    const done = await rig.run("jobs", { n: 1 });
    const dead = await rig.run("jobs", { do: "reject", message: "No." });
    expectProblem(await cancel(done.id), 409, "job_finished", /is done/);
    expectProblem(await cancel(dead.id), 409, "job_finished", /is dead/);
  });
});

describe("a handler", () => {
  test("shows its progress in the status", async () => {
    const { gate, open } = rig.gate();
    const id = await rig.submit("jobs", { do: "hold", gate, progress: { rows: 40, of: 100 } });
    const status = async () => (await rig.api.get(`/queues/jobs/jobs/${id}`)).body;
    await rig.until(async () => (await status()).progress);
    expect(await status()).toMatchObject({ state: "running", progress: { rows: 40, of: 100 } });
    open();
    expect((await rig.api.ended("jobs", id)).state).toBe("done");
  });

  test.each([0, 200_000])(
    "runs a step once, and sees its %i bytes on each attempt",
    async (bytes) => {
      const { id, result } = await rig.run("jobs", { do: "steps", failures: 2, bytes });
      const seen = `${result} bigint ${bytes}`;
      expect(rig.events(id, "saw").map(({ detail }) => detail)).toEqual([seen, seen, seen]);
      expect(rig.events(id, "step first")).toHaveLength(1);
      expect((await rig.api.job("jobs", id)).steps).toMatchObject([
        { name: "first" },
        { name: "second" },
      ]);
    },
  );

  test("that uses a step's name twice is told so", async () => {
    const job = await rig.run("jobs", { do: "repeatStep" });
    expect(job.state).toBe("dead");
    expect(messages(job)[0]).toMatch(/"twice" is used twice/);
  });

  test("sends its follow-ups once, though it is retried", async () => {
    const job = await rig.run("jobs", { do: "fanOut", to: "children", count: 50 });
    expect(job).toMatchObject({ state: "done", attempt: 2 });
    expect((await rig.drained("children")).done).toBe(51);
    const children = await rig.list("children", "done");
    expect(children.map(({ id }) => id).sort()).toEqual(job.result.sort());
    expect(new Set(children.map(({ result }) => result.data.sentOn))).toEqual(new Set([1]));
  });

  test.each([
    ["nowhere", /nowhere/],
    ["payments", /step "one".*amount/],
  ])("that cannot send to %s fails with the cause", async (to, cause) => {
    const job = await rig.run("jobs", { do: "fanOut", to, count: 1 });
    expect([job.state, messages(job)[0]]).toEqual(["dead", expect.stringMatching(cause)]);
  });
});
