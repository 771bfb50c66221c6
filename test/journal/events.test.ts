/** Events as answers and as messages, and events that do not fit. */
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { PermanentError } from "../../shared/memory/index.js";
import { lastError, start } from "./one-job.js";

const Approval = z.object({ approved: z.boolean() });
const [YES, NO, TYPO] = [{ approved: true }, { approved: false }, { aproved: true }];

/** Takes so many events of one name, and returns their data. */
const taking = (count, name, options?) => async (job) => {
  const all = [];
  while (all.length < count) all.push(await job.waitForEvent(name, options));
  return all;
};

describe("an event with no key", () => {
  it("is a duplicate with the same data, and is refused with other data", async () => {
    const order = await start((job) =>
      job.waitForEvent("ok").then((data) => job.sleep("nap", 60).then(() => data)),
    );
    const thrice = async () => [
      await order.event("ok", 1),
      await order.event("ok", 1),
      await order.event("ok", 2),
    ];
    expect(await thrice()).toEqual(["202", "202 duplicate", "422 event_reused"]);
    await order.after(5);
    expect(await thrice()).toEqual(["202 duplicate", "202 duplicate", "422 event_reused"]);
    expect((await order.end()).result).toBe(1);
    expect(await order.event("other")).toBe("409 job_finished");
  });

  it("is refused once its wait has timed out", async () => {
    const order = await start((job) =>
      job.waitForEvent("ok", { timeoutSeconds: 10 }).then(() => job.sleep("nap", 60)),
    );
    await order.after(20);
    expect(await order.event("ok", 1)).toBe("409 wait_timed_out");
  });

  it("ends a loop of timeouts and reminders", async () => {
    const order = await start(async (job, step) => {
      for (;;) {
        const approval = await job.waitForEvent("approval", { timeoutSeconds: 100 });
        if (approval) return approval;
        await step("remind");
      }
    });
    await order.after(350);
    expect(await order.event("approval", YES)).toBe("202");
    expect([(await order.end()).result, order.tried]).toEqual([
      YES,
      ["remind", "remind", "remind"],
    ]);
  });

  it("answers each wait for its name, but needs a key to repeat the last data", async () => {
    const order = await start(taking(3, "file"));
    await order.after(2);
    expect(await order.event("file", "a")).toBe("202");
    await order.after(2);
    const { status, body } = await order.api.post(
      `/queues/work/jobs/${order.id}/events/file`,
      '"a"',
    );
    expect([status, body.code, body.detail]).toEqual([
      409,
      "event_repeated",
      expect.stringMatching(/key/i),
    ]);
    expect(await order.event("file", "b")).toBe("202");
    await order.after(2);
    expect(await order.event("file", "b", "second b")).toBe("202");
    expect((await order.end()).result).toEqual(["a", "b", "b"]);
  });
});

describe("an event with a key", () => {
  it("is kept in order until a wait takes it", async () => {
    const order = await start(async (job) => (await job.sleep("nap", 10), taking(3, "file")(job)));
    for (const name of ["c", "a", "a again", "b"])
      expect(await order.event("file", name[0], name)).toBe("202");
    const job = await order.end();
    expect(job.result).toEqual(["c", "a", "a"]);
    expect(job.events.map(({ key, taken = false }) => [key, taken])).toEqual([
      ["c", true],
      ["a", true],
      ["a again", true],
      ["b", false],
    ]);
  });

  it("is a duplicate with the same key, and is refused with other data, also once it is taken", async () => {
    const order = await start(taking(2, "file"));
    const send = (data, key) => order.work().sendEvent(order.id, "file", data, { key });
    expect([await send(1, "k"), await send(1, "k")]).toEqual([
      { duplicate: false },
      { duplicate: true },
    ]);
    await expect(send(2, "k")).rejects.toMatchObject({ status: 422, code: "event_reused" });
    await order.after(5);
    expect([await order.event("file", 1, "k"), await order.event("file", 2, "k")]).toEqual([
      "202 duplicate",
      "422 event_reused",
    ]);
    await send(3, "other");
    expect((await order.end()).result).toEqual([1, 3]);
  });

  it("is kept for the next wait if the last has timed out", async () => {
    const order = await start(async (job) => [
      await job.waitForEvent("file", { timeoutSeconds: 10 }).then((data) => data ?? "none"),
      await job.sleep("nap", 60).then(() => job.waitForEvent("file")),
    ]);
    await order.after(20);
    expect(await order.event("file", 1, "k")).toBe("202");
    expect((await order.end()).result).toEqual(["none", 1]);
  });

  it("is taken once, in order, when many are sent at once to a running job", async () => {
    const order = await start(async (job, step) => {
      const all = [];
      while (all.length < 8) all.push((await step("work"), await job.waitForEvent("file")));
      return all;
    });
    const sending = Promise.all([..."abcdefgh"].map((key) => order.event("file", key, key)));
    const job = await order.end();
    expect(await sending).toEqual(Array(8).fill("202"));
    expect(job.result).toEqual(job.events.map(({ key }) => key));
  });
});

it("two open waits for one name make a dead letter", async () => {
  const job = await (
    await start((job) => Promise.all([job.waitForEvent("ok"), job.waitForEvent("ok")]))
  ).end();
  expect([job.reason, lastError(job)]).toEqual(["permanent", expect.stringContaining('"ok"')]);
});

describe("a queue's events", () => {
  it("are checked as they are sent, and nothing is kept of a bad one", async () => {
    const order = await start((job) => job.waitForEvent("approval"), {
      events: { approval: Approval },
    });
    expect(await order.event("approval", TYPO)).toBe("422 schema_failed");
    expect(await order.event("aproval", YES)).toBe("422 unknown_event");
    await expect(order.work().sendEvent(order.id, "approval", TYPO)).rejects.toMatchObject({
      code: "schema_failed",
    });
    expect(await order.event("approval", YES)).toBe("202");
    const job = await order.end();
    expect([job.result, job.events.length]).toEqual([YES, 1]);
  });

  it("give the wait what their schema makes of the data", async () => {
    const events = { size: z.string().transform((text) => text.length) };
    const order = await start((job) => job.waitForEvent("size"), { events });
    await order.event("size", "four");
    expect((await order.end()).result).toBe(4);
  });
});

describe("an event that fails its wait's schema", () => {
  const approve = (options?) => async (job, step) => {
    await step("charge");
    return (await job.waitForEvent("approval", { schema: Approval, ...options })) ?? "late";
  };

  it.for([
    ["before the wait", 0],
    ["during the wait", 5],
  ])("is set aside if it came %s, and the correction is taken", async ([, seconds]) => {
    const order = await start(approve(), { takes: { charge: 1 } });
    await order.after(seconds);
    expect(await order.event("approval", TYPO)).toBe("202");
    expect(await order.after(5)).toMatchObject({
      state: "queued",
      waitingFor: { type: "event", name: "approval" },
      events: [{ data: TYPO, setAside: expect.stringContaining("approved") }],
      errors: [],
    });
    expect(await order.event("approval", YES)).toBe("202");
    expect([await order.end(), order.tried]).toMatchObject([
      { result: YES, attempt: 1 },
      ["charge"],
    ]);
  });

  it("counts as never sent, so its key is free", async () => {
    const order = await start(approve());
    await order.event("approval", TYPO, "k");
    await order.after(5);
    expect(await order.event("approval", YES, "k")).toBe("202");
    expect((await order.end()).result).toEqual(YES);
  });

  it("lets the wait take the message behind it", async () => {
    const order = await start(approve());
    for (const [key, data] of [TYPO, TYPO, NO, YES].entries())
      await order.event("approval", data, `k${key}`);
    expect((await order.end()).result).toEqual(NO);
  });

  it("leaves the wait's timeout where it was", async () => {
    const order = await start(approve({ timeoutSeconds: 100 }));
    await order.after(80);
    await order.event("approval", TYPO);
    expect((await order.after(15)).state).toBe("queued");
    expect((await order.after(10)).result).toBe("late");
  });

  it("does not win a race", async () => {
    const order = await start((job) =>
      job.race({
        paid: job.waitForEvent("approval", { schema: Approval }),
        late: job.sleep("late", 60),
      }),
    );
    await order.after(5);
    await order.event("approval", TYPO);
    expect((await order.end()).result).toEqual({ name: "late" });
  });

  it("is not set aside if the wait had given it before the schema changed", async () => {
    const handler = (schema) => async (job, step) => {
      const approval = await job.waitForEvent("approval", { schema });
      await step("ship");
      await job.sleep("nap", 60);
      return approval;
    };
    const order = await start(handler(z.unknown()));
    await order.event("approval", TYPO);
    await order.after(5);
    order.deploy(handler(Approval));
    const job = await order.end();
    expect([job.waitingFor, job.events[0].setAside, job.events[0].taken]).toEqual([
      undefined,
      undefined,
      true,
    ]);
    expect(order.tried).toEqual(["ship"]);
  });
});

it("an event that the handler threw over is dropped by a redrive from its wait", async () => {
  const order = await start(async (job, step) => {
    await step("charge");
    const { approved } = await job.waitForEvent("approval");
    if (approved === undefined) throw new PermanentError("Neither yes nor no.");
    await step("ship");
  });
  await order.event("approval", TYPO);
  await order.end();
  expect((await order.again()).state).toBe("dead");
  await order.redrive({ from: "approval" });
  expect(await order.after(5)).toMatchObject({
    waitingFor: { name: "approval" },
    events: [{ setAside: expect.any(String) }],
  });
  expect(await order.event("approval", YES)).toBe("202");
  expect([(await order.end()).state, order.tried]).toEqual(["done", ["charge", "ship"]]);
});
