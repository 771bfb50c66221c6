/** The failures of children, and what children inherit and share. */
import { describe, expect, it } from "vitest";
import { PermanentError } from "../../shared/memory/index.js";
import { items, range } from "../support/lists.js";
import { lastError, names, start } from "./one-job.js";

async function allOrNothing(job) {
  const outcomes = await job.runMany("rows", "kids", items(200));
  const failed = outcomes.filter(({ state }) => state !== "done");
  if (failed.length > 0) throw new PermanentError(`${failed.length} rows failed.`);
  return outcomes.length;
}

describe("a parent that died of its children", () => {
  it("finishes once they have been mended and are done", async () => {
    const order = await start(allOrNothing, { broken: [7, 8, 9] });
    expect(lastError(await order.end())).toContain("3 rows failed.");
    order.mendKids();
    const ids = (await order.listKids("dead")).map(({ id }) => id);
    await order.api.post("/manage/queues/kids/redrive", { ids });
    await order.after(5);
    const job = await order.again();
    expect([job.result, job.children[0].counts.done, order.kidRuns.length]).toEqual([
      200, 200, 203,
    ]);
  });

  it("redrives all the dead of a runMany, and takes their new outcomes", async () => {
    const order = await start(allOrNothing, { broken: [7, 8, 9] });
    await order.end();
    order.mendKids();
    expect([(await order.again()).result, order.kidRuns.slice(200).sort()]).toEqual([
      200,
      [7, 8, 9],
    ]);
  });

  it.for([
    ["together", () => 0],
    ["one by one", (n) => 10 * n],
  ])("needs one redrive for a Promise.all whose children died %s", async ([, delayOf]) => {
    const order = await start(
      (job) =>
        Promise.all(range(6).map((n) => job.run(`row ${n}`, "kids", n, { delay: delayOf(n) }))),
      { broken: [1, 3, 5] },
    );
    expect((await order.after(100)).state).toBe("dead");
    order.mendKids();
    const job = await order.again();
    expect([job.result, job.errors.length, order.kidRuns.length]).toEqual([range(6), 1, 9]);
  });

  it("redrives a child though a sibling branch went on", async () => {
    const order = await start(
      async (job, step) => {
        const chain = (n) =>
          job.run(`row ${n}`, "kids", n, { delay: 10 * n }).then(() => step(`save ${n}`));
        const [{ reason }] = await Promise.allSettled([1, 2].map(chain));
        if (reason) throw reason;
      },
      { broken: [1] },
    );
    expect((await order.end()).state).toBe("dead");
    order.mendKids();
    expect([(await order.again()).state, order.tried]).toEqual(["done", ["save 2", "save 1"]]);
  });
});

describe("a child's failure that its parent went on from", () => {
  it("comes again after a redrive, though the child is done by then", async () => {
    const order = await start(
      (job, step) =>
        job.run("ship", "kids", 1).catch(() => step("refund").then(() => step("mail"))),
      { broken: [1], fails: { mail: [new PermanentError("No address.")] } },
    );
    expect(names((await order.end()).failedSteps)).toEqual(["ship"]);
    order.mendKids();
    await order.api.post("/manage/queues/kids/redrive", {
      ids: [(await order.listKids("dead"))[0].id],
    });
    await order.after(5);
    expect([(await order.again()).result, order.did]).toEqual(["mail", ["refund", "mail"]]);
  });

  it("makes the parent dead of its history if it is thrown", async () => {
    const order = await start(
      (job, step) => job.run("ship", "kids", 1).finally(() => step("release")),
      { broken: [1] },
    );
    expect((await order.end()).errors).toMatchObject([{ fromHistory: true }]);
    order.mendKids();
    expect([(await order.again()).state, order.kidRuns]).toEqual(["dead", [1]]);
  });

  it("stays among the outcomes of a runMany", async () => {
    const order = await start(
      async (job, step) => {
        const outcomes = await job.runMany("rows", "kids", items(2));
        await step("report");
        return outcomes.map(({ state }) => state);
      },
      { broken: [1], fails: { report: [new PermanentError("No.")] } },
    );
    await order.end();
    order.mendKids();
    expect([(await order.again()).result, order.kidRuns.length]).toEqual([["done", "dead"], 2]);
  });

  it("does not block the child's order key", async () => {
    const order = await start(
      (job, step) =>
        job.run("ship", "kids", job.data.n ?? 1, { orderKey: "depot" }).catch(() => step("refund")),
      { broken: [1] },
    );
    expect((await order.end()).result).toBe("refund");
    expect((await (await order.another({ n: 2 })).end()).result).toBe(2);
    const [{ id }] = await order.listKids("dead");
    expect((await order.kids.get(id)).parentWentOn).toBe(true);
  });

  it("frees a job that was waiting behind the child already", async () => {
    const order = await start(
      (job, step) =>
        job.run("ship", "kids", job.data.n ?? 1, { orderKey: "depot" }).catch(() => step("refund")),
      { broken: [1], takes: { refund: 20 } },
    );
    await order.after(5);
    expect((await (await order.another({ n: 2 })).end()).result).toBe(2);
  });
});

describe("a child", () => {
  const send = { priority: "high", tenant: "acme" };
  const kids = { handler: ({ priority, tenant = "none" }) => `${priority} ${tenant}` };

  it.for([
    [{}, "high acme"],
    [{ priority: "normal" }, "normal acme"],
    [{ tenant: "other" }, "high other"],
    [{ key: "k" }, "high none"],
    [{ orderKey: "k" }, "high none"],
  ])("of a high job of acme, with the options %o, is %s", async ([options, expected]) => {
    const order = await start(
      async (job) => [
        await job.run("one", "kids", 1, options),
        (
          await job.runMany("many", "kids", [{ data: 1, ...options, key: options.key && "other" }])
        )[0].result,
      ],
      { send, kids },
    );
    expect((await order.end()).result).toEqual([expected, expected]);
  });

  it("of a high job starts before the normal jobs that wait", async () => {
    const order = await start((job) => job.run("one", "kids", "child"), {
      send,
      kids: { concurrency: 1 },
    });
    await order.api.patch("/manage/queues/kids", { paused: true });
    await order.kids.sendMany(items(20));
    await order.after(5);
    await order.api.patch("/manage/queues/kids", { paused: false });
    await order.end();
    expect(order.kidRuns[0]).toBe("child");
  });

  it("uses the allowance of its parent's tenant", async () => {
    const perTenant = { rate: { limit: 1, perSeconds: 3600 } };
    const order = await start((job) => job.run("one", "kids", 1), { send, kids: { perTenant } });
    for (const tenant of ["b", "c"]) await order.another({}, { tenant });
    await order.after(30);
    expect(order.kidRuns).toHaveLength(3);
  });
});

describe("a child with the key", () => {
  const label = (job) => job.run("label", "kids", job.data.n ?? 1, { key: "k" });

  it("and payload of a done job gets its result", async () => {
    const order = await start(label);
    await order.end();
    expect([(await (await order.another()).end()).result, order.kidRuns]).toEqual([1, [1]]);
  });

  it("and payload of a dead job gets its failure", async () => {
    const order = await start(label, { broken: [1] });
    await order.end();
    expect(lastError(await (await order.another()).end())).toMatch(/is dead.*No 1\./);
    expect(order.kidRuns).toEqual([1]);
  });

  it("and payload of an earlier item of its list gets that outcome", async () => {
    const list = [1, 2, 1, 2].map((data) => ({ data, key: `k${data}` }));
    const order = await start(
      (job) => job.runMany("all", "kids", [...list, { data: 3, key: "k1" }]),
      { broken: [2] },
    );
    const { result } = await order.end();
    expect(result.map(({ state }) => state).join()).toBe("done,dead,done,dead,refused");
    expect([result.slice(2, 4), order.kidRuns.sort()]).toEqual([result.slice(0, 2), [1, 2]]);
  });

  it.for([
    ["a done job with another payload", 2, {}],
    ["an unfinished job", 1, { delay: 3600 }],
  ])("of %s is refused", async ([, data, options]) => {
    const order = await start(label, { send: { delay: 10 } });
    await order.kids.send(data, { key: "k", ...options });
    expect(lastError(await order.end())).toContain("was refused");
  });
});

it("a batch's duplicate has the state of its job", async () => {
  const order = await start(() => {}, { broken: [0] });
  const batch = () =>
    order.api.post(
      "/queues/kids/batch",
      items(3, (n) => ({ key: `k${n}`, delay: n === 2 ? 600 : 0 })),
    );
  await batch();
  await order.after(5);
  expect((await batch()).body.jobs).toMatchObject(
    ["dead", "done", "queued"].map((state) => ({ duplicate: true, state })),
  );
});
