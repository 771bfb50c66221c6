import { describe, expect, test } from "vitest";
import { messages, sha256, times, MemoryRig } from "./rig.js";

const rig = new MemoryRig({
  jobs: { attempts: 3, backoffSeconds: 0 },
  guarded: { attempts: 1, deadLetterQueue: "morgue" },
  morgue: { backoffSeconds: 0 },
  redrive: {},
  discard: {},
});

describe("a dead letter", () => {
  test("keeps its payload and each error, and shows stacks to operators alone", async () => {
    const payload = { do: "fail", errors: ["E1", "E2", "E3"], at: "2031-03-09T01:30:00.120+05:45" };
    const job = await rig.run("jobs", payload);
    expect(job).toMatchObject({ state: "dead", reason: "exhausted", attempt: 3 });
    expect(job.errors).toMatchObject(times(3, (n) => ({ attempt: n + 1, message: `E${n + 1}` })));
    const moments = [job.createdAt, ...job.errors.map(({ at }) => at), job.finishedAt];
    expect(moments.toSorted()).toEqual(moments);
    expect(JSON.stringify(job)).not.toContain("actions.js");
    expect((await rig.api.job("jobs", job.id)).errors[0].stack).toContain("actions.js");
    const { text } = await rig.api.get(`/manage/queues/jobs/jobs/${job.id}/payload`);
    expect(text).toBe(JSON.stringify(payload));
  });

  test("redriven keeps its id, errors, steps and downstream key, with fresh attempts", async () => {
    const { id, state } = await rig.run("jobs", { do: "steps", failures: 5 });
    expect(state).toBe("dead");
    expect(await rig.manage("jobs", "redrive", { ids: [id] })).toEqual({ count: 1 });
    const job = await rig.api.ended("jobs", id);
    expect(job).toMatchObject({ state: "done", attempt: 6 });
    expect(job).not.toHaveProperty("reason");
    expect(messages(job)).toHaveLength(5);
    expect(rig.events(id, "step first")).toHaveLength(1);
    expect(new Set(rig.events(id).map((run) => run.idempotencyKey)).size).toBe(1);
    expect(await rig.manage("jobs", "redrive", { ids: [id] })).toEqual({ count: 0 });
    expect(await rig.manage("jobs", "discard", { ids: [id] })).toEqual({ count: 0 });
  });

  test("holds its key until it is discarded, with its blob", async () => {
    const payload = { do: "reject", message: "No.", pad: "x".repeat(100_000) };
    const submit = async () => (await rig.api.post("/queues/jobs/jobs?key=held", payload)).body;
    const { id } = await submit();
    const blobs = async () => (await rig.blobNames()).filter((name) => name.includes(id));
    await rig.api.ended("jobs", id);
    expect(await submit()).toMatchObject({ id, state: "dead", duplicate: true });
    expect(await blobs()).toHaveLength(1);

    expect(await rig.manage("jobs", "discard", { ids: [id] })).toEqual({ count: 1 });
    expect((await rig.api.get(`/queues/jobs/jobs/${id}`)).status).toBe(404);
    expect(await blobs()).toEqual([]);
    expect((await submit()).duplicate).toBe(false);
    await rig.api.ended("jobs", id);
    expect(new Set(rig.events(id).map((run) => run.idempotencyKey)).size).toBe(2);
  });

  test("also goes to the deadLetterQueue, once for each death", async () => {
    const payload = JSON.stringify({
      amount: "x".repeat(100_000),
      do: "fail",
      errors: ["E1", "E2"],
    });
    const { id } = await rig.run("guarded", payload, { "content-type": "application/json" });
    const copies = async (count: number) => {
      await rig.until(async () => (await rig.api.counts("morgue")).done >= count);
      await rig.drained("morgue", { sweeping: true });
      return rig.list("morgue", "done");
    };
    const [copy] = await copies(1);
    expect(copy.headers).toMatchObject({
      "quayside-queue": "guarded",
      "quayside-job": id,
      "quayside-reason": "exhausted",
      "quayside-error": "E1",
    });
    const { bytes } = await rig.api.get(`/manage/queues/morgue/jobs/${copy.id}/payload`);
    expect(sha256(bytes)).toBe(sha256(payload));
    expect((await rig.api.job("guarded", id)).state).toBe("dead");

    await rig.manage("guarded", "redrive", { all: true });
    const errors = (await copies(2)).map(({ headers }) => headers["quayside-error"]);
    expect(errors).toEqual(["E2", "E1"]);
  });

  test.each(["redrive", "discard"])(
    "is chosen for a %s by id, by error or with all",
    async (queue) => {
      const { gate, open } = rig.gate();
      const errors = ["Card declined", "Timeout at 'eu'", "Timeout at 'us'", "Bad 名前", "Other"];
      const ids = await rig.submitAll(
        queue,
        errors.map((message) => ({ do: "reject", message, gate })),
      );
      const waiting = await rig.submit(queue, "x", "?delay=3600");
      for (const id of ids) await rig.api.ended(queue, id);
      open();
      const choose = async (selection, count: number, left: string[]) => {
        expect(await rig.manage(queue, queue, selection)).toEqual({ count });
        expect((await rig.list(queue, "dead")).flatMap(messages).sort()).toEqual(left.toSorted());
      };
      await choose({ errorContains: "no such error" }, 0, errors);
      await choose({ ids: [ids[0], ids[0], waiting, "f".repeat(32)] }, 1, errors.slice(1));
      await choose({ errorContains: "Timeout at '" }, 2, errors.slice(3));
      await choose({ errorContains: "名前" }, 1, errors.slice(4));
      await choose({ all: true }, 1, []);

      const fates = await Promise.all(ids.map((id) => rig.api.ended(queue, id)));
      const fate = queue === "redrive" ? { result: "mended" } : { code: "unknown_job" };
      expect(fates).toMatchObject(times(5, () => fate));
      expect((await rig.api.job(queue, waiting)).state).toBe("queued");
    },
  );
});
