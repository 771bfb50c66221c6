/** The recipes that need no host, each in a test app. */
import { json } from "node:stream/consumers";
import { describe, expect, it, vi } from "vitest";
import { latch, until } from "../support/wait.js";
import { useRecipeApp } from "./page.js";
import { failing, serve, serveServices } from "./serve.js";

const { load } = useRecipeApp();
const testApp = (...queues) => load("quayside/memory").createTestApp({ queues });
const nothing = () => {};

describe("an import with a summary", () => {
  async function start() {
    const services = await serveServices({ saveContact: nothing, sendMail: nothing });
    const recipe = load("./src/imports.js");
    return { ...services, ...recipe, app: testApp(recipe.imports, recipe.contacts) };
  }
  const row = (name, email = "someone@example.com") => ({ email, name });

  it("saves the good rows, and names the others in one summary", async () => {
    const { app, imports, contacts, startImport, saveContact, sendMail } = await start();
    const saved = new Map();
    const tried = new Set();
    saveContact.mockImplementation(({ name }, key) => {
      if (name === "Locked") throw new Error("The contact is locked.");
      saved.set(key, name);
      if (name === "Lost reply" && !tried.has(key) && tried.add(key)) throw new Error("No answer.");
    });
    const good = ["007", "<b>Zoë</b> 注文", "Lost reply"];
    const rows = [row("Ann", "no address"), ...good.map((name) => row(name)), row("Locked")];

    const { id } = await startImport("upload-1", "me@example.com", rows);
    expect((await app.wait(imports, id)).result).toEqual({ imported: 3, failed: 2 });
    expect([...saved.values()].sort()).toEqual(good);
    expect(sendMail).toHaveBeenCalledOnce();
    const [{ to, text }] = sendMail.mock.calls[0];
    expect(to).toBe("me@example.com");
    expect(text.split("\n")).toEqual([
      "Imported 3 of 5 rows.",
      expect.stringMatching(/^Row 1: .*email/),
      expect.stringMatching(/^Row 5: .*The contact is locked/),
    ]);

    saveContact.mockImplementation(nothing);
    const [dead] = await app.list(contacts, "dead");
    expect(await app.redrive(contacts, { ids: [dead.id] })).toBe(1);
    expect((await app.wait(contacts, dead.id)).state).toBe("done");
  });

  it("saves no row again for a repeated upload, or a summary that fails", async () => {
    const { app, startImport, saveContact, sendMail } = await start();
    sendMail.mockImplementationOnce(failing("No answer."));
    const upload = () => startImport("upload-1", "me@example.com", [row("Ann"), row("Bo")]);
    await upload();
    await app.drain();
    expect(await upload()).toMatchObject({ duplicate: true, state: "done" });
    await app.drain();
    expect(saveContact).toHaveBeenCalledTimes(2);
    const [first] = sendMail.mock.calls;
    expect(sendMail.mock.calls).toEqual([first, first]);
  });

  it("sums up an empty upload, and refuses one that is too long", async () => {
    const { app, imports, startImport } = await start();
    const { id } = await startImport("empty", "me@example.com", []);
    expect((await app.wait(imports, id)).result).toEqual({ imported: 0, failed: 0 });
    const rows = Array(10_001).fill(row("Ann"));
    await expect(startImport("long", "me@example.com", rows)).rejects.toThrow("10000");
  });
});

describe("a bulk insert", () => {
  it("stores each good row once, past a bad row and a lost reply", async () => {
    const table = new Map();
    const { insertReadings } = await serveServices({
      insertReadings(rows) {
        if (rows.some(({ sensor }) => sensor === "gone")) throw new Error("Refused: no sensor.");
        const isFirst = table.size === 0;
        for (const { id, value } of rows) table.set(id, value);
        if (isFirst) throw new Error("No answer.");
      },
    });
    const { readings } = load("./src/readings.js");
    const app = testApp(readings);
    const values = Array.from({ length: 100 }, (_, n) => n);
    await readings.sendMany(
      values.map((value) => ({ data: { sensor: value === 7 ? "gone" : "a", value } })),
    );
    await app.drain();
    expect([...table.values()].sort((a, b) => a - b)).toEqual(values.filter((n) => n !== 7));
    expect(await app.list(readings, "dead")).toMatchObject([{ reason: "permanent", attempt: 1 }]);
    expect(insertReadings.mock.calls.length).toBeLessThan(20);
  });
});

describe("an API with a rate limit", () => {
  const lead = { email: "ann@example.com", name: 'Ann "007"' };

  /** The CRM gives these answers in turn, and then 201. Each is a status and a `Retry-After`. */
  async function start(answersAt: (now: number) => [number, string?][] = () => []) {
    const { leads } = load("./src/crm.js");
    const app = testApp(leads);
    const answers = answersAt(app.now().getTime());
    const calls = [];
    vi.stubEnv("CRM_TOKEN", "token");
    await serve("CRM_URL", async (request, response) => {
      calls.push({ at: app.now().getTime(), headers: request.headers, body: await json(request) });
      const [status, retryAfter] = answers.shift() ?? [201];
      response.writeHead(status, retryAfter ? { "retry-after": retryAfter } : {}).end("{}");
    });
    return { app, leads, calls };
  }

  it("spreads a burst of jobs over the time that the rate needs", async () => {
    const { app, leads, calls } = await start();
    await leads.sendMany(Array(120).fill({ data: lead }));
    await app.advance(60);
    expect(calls.length).toBeGreaterThan(85);
    expect(calls.length).toBeLessThanOrEqual(100);
    await app.drain();
    expect(calls).toHaveLength(120);
  });

  it("waits as long as each 429 asks, more often than it has attempts, under one key", async () => {
    const { app, leads, calls } = await start(() => Array(20).fill([429, "120"]));
    expect(await app.run(leads, lead)).toMatchObject({ state: "done", attempt: 1, errors: [] });
    expect(calls).toHaveLength(21);
    const key = calls[0].headers["idempotency-key"];
    expect(key).toBeTruthy();
    for (const [before, call] of calls.slice(1).entries()) {
      expect(call.at - calls[before].at).toBeGreaterThanOrEqual(120_000);
      expect(call.headers).toMatchObject({ "idempotency-key": key, authorization: "Bearer token" });
      expect(call.body).toEqual(lead);
    }
  });

  it.each([
    ["until the date that a 429 names", (now) => new Date(now + 3_600_000).toUTCString(), 60],
    ["a day at most", () => "99999999999", 24 * 60],
  ])("waits %s", async (_, header, minutes) => {
    const { app, leads, calls } = await start((now) => [[429, header(now)]]);
    expect(await app.run(leads, lead)).toMatchObject({ state: "done", attempt: 1 });
    expect(Math.round((calls[1].at - calls[0].at) / 60_000)).toBe(minutes);
  });

  it("backs off after other failures, and gives up on a lead that is refused", async () => {
    const { app, leads } = await start(() => [[429], [429, "soon"], [429, "-1"], [503], [422]]);
    const job = await app.run(leads, lead);
    expect(job).toMatchObject({ state: "dead", reason: "permanent", attempt: 5 });
    expect(job.errors.at(-1).message).toContain("The CRM answered 422.");
  });
});

describe("tenants", () => {
  async function start() {
    const services = await serveServices({ buildReport: (tenant, month) => `${tenant} ${month}` });
    const recipe = load("./src/reports.js");
    return { ...services, ...recipe, app: testApp(recipe.reports) };
  }
  const years = Array.from({ length: 30 }, (_, n) => `${2000 + n}-01`);

  it("finishes one tenant's report while another's backlog hangs, two at a time", async () => {
    const { app, reports, requestReport, buildReport } = await start();
    const slow = latch();
    buildReport.mockImplementation((tenant) => (tenant === "acme" ? slow.opened : "ready"));
    for (const month of years) await requestReport("acme", month);
    const { id } = await requestReport("globex", "2031-03");

    expect((await app.wait(reports, id)).result).toBe("ready");
    expect((await app.status(reports)).counts).toMatchObject({ running: 2, queued: 28 });
    slow.open();
    await app.drain();
    expect((await app.status(reports)).counts.done).toBe(31);
  });

  it("keeps each tenant's keys and reports apart", async () => {
    const { app, reports, requestReport, findReport, buildReport } = await start();
    for (const tenant of ["acme", "globex", "acme"]) await requestReport(tenant, "2031-03");
    expect(await findReport("acme", "2031-03")).toBeUndefined();
    await app.drain();
    expect(await findReport("acme", "2031-03")).toBe("acme 2031-03");
    expect(await findReport("globex", "2031-03")).toBe("globex 2031-03");
    expect(await findReport("initech", "2031-03")).toBeUndefined();
    expect((await app.run(reports, { month: "2031-03" })).reason).toBe("permanent");
    expect(buildReport).toHaveBeenCalledTimes(2);
  });
});

describe("approval with a refund", () => {
  const order = { id: "A-1", cents: 150_000 };

  async function start() {
    const services = await serveServices({
      charge: () => "charge-1",
      askForApproval: nothing,
      refund: nothing,
      ship: nothing,
    });
    const recipe = load("./src/orders.js");
    const app = testApp(recipe.orders);
    const { id } = await recipe.placeOrder(order);
    const called = () =>
      Object.entries(services).flatMap(([name, spy]) => spy.mock.calls.map(() => name));
    return { ...services, ...recipe, app, called, ended: () => app.wait(recipe.orders, id) };
  }

  it("charges once, and ships only after the first decision has approved", async () => {
    const { app, placeOrder, decide, called, ended } = await start();
    await app.advance(3600);
    await placeOrder(order);
    expect(called()).toEqual(["charge", "askForApproval"]);
    await decide("A-1", true, "Ann");
    await expect(decide("A-1", false, "Bo")).rejects.toMatchObject({ code: "event_reused" });
    expect((await ended()).result).toBe("shipped");
    expect(called()).toEqual(["charge", "askForApproval", "ship"]);
  });

  it("refuses an answer of the wrong shape, and refunds the charge after a no", async () => {
    const started = await start();
    await started.app.advance(60);
    await expect(started.orders.sendEvent({ key: "A-1" }, "decision")).rejects.toMatchObject({
      code: "schema_failed",
    });
    await started.decide("A-1", false, "Ann");
    expect((await started.ended()).result).toBe("refunded");
    expect(started.called()).toEqual(["charge", "askForApproval", "refund"]);
    expect(started.refund.mock.calls[0][0]).toBe("charge-1");
  });

  it("refunds after three days, and refuses a late approval", async () => {
    const { app, decide, called, ended } = await start();
    const placedAt = app.now();
    const { result, finishedAt } = await ended();
    expect(result).toBe("refunded");
    expect(Math.round((Date.parse(finishedAt) - placedAt) / 3_600_000)).toBe(72);
    await expect(decide("A-1", true, "Ann")).rejects.toBeInstanceOf(load("quayside").Refusal);
    expect(called()).toEqual(["charge", "askForApproval", "refund"]);
  });

  it("repeats each call under a key of its own, also in a redrive of the refund", async () => {
    const { app, orders, decide, charge, refund, ended } = await start();
    charge.mockImplementationOnce(failing("No answer."));
    refund.mockImplementation(failing("The bank is down."));
    await decide("A-1", false, "Ann");
    expect((await ended()).state).toBe("dead");
    refund.mockImplementation(nothing);
    await app.redrive(orders);
    expect((await ended()).result).toBe("refunded");

    const keysOf = (spy) => [...new Set(spy.mock.calls.map(([, key]) => key))];
    expect(charge).toHaveBeenCalledTimes(2);
    expect([keysOf(charge).length, keysOf(refund).length]).toEqual([1, 1]);
    expect(keysOf(charge)).not.toEqual(keysOf(refund));
  });
});

describe("debounce", () => {
  async function start() {
    const [documents, index] = [new Map(), new Map()];
    const services = await serveServices({
      loadDocument: (id) => documents.get(id),
      writeToIndex: ({ id, text }) => void index.set(id, text),
      removeFromIndex: (id) => void index.delete(id),
    });
    const { reindex, documentChanged } = load("./src/search.js");
    function save(id, text?) {
      documents.set(id, text && { id, text });
      return documentChanged(id);
    }
    return { ...services, documents, index, save, app: testApp(reindex) };
  }

  it("indexes each document once after its edits, and removes one that is deleted", async () => {
    const { app, save, index, writeToIndex } = await start();
    await save("other", "alone");
    for (const text of ["a", "ab", "abc"]) {
      await save("draft", text);
      await app.advance(20);
    }
    expect(Object.fromEntries(index)).toEqual({ other: "alone" });
    await app.advance(15);
    expect(Object.fromEntries(index)).toEqual({ other: "alone", draft: "abc" });
    await save("other");
    await app.drain();
    expect([...index.keys()]).toEqual(["draft"]);
    expect(writeToIndex).toHaveBeenCalledTimes(2);
  });

  it("runs after five minutes of edits that never pause", async () => {
    const { app, save, writeToIndex } = await start();
    for (let seconds = 0; seconds < 300; seconds += 22) {
      expect(writeToIndex).not.toHaveBeenCalled();
      await save("draft", `at ${seconds} s`);
      await app.advance(22);
    }
    expect(writeToIndex.mock.calls).toEqual([[{ id: "draft", text: "at 286 s" }]]);
  });

  it("indexes an edit that comes during a run, and never an old text in a retry", async () => {
    const { app, save, writeToIndex } = await start();
    const slow = latch();
    writeToIndex.mockImplementationOnce(() => slow.opened.then(failing("No answer.")));
    await save("draft", "old");
    const drained = app.drain();
    await until(() => writeToIndex.mock.calls.length, { interval: 5 });
    await save("draft", "new");
    slow.open();
    await drained;
    expect(writeToIndex.mock.calls.map(([{ text }]) => text)).toEqual(["old", "new", "new"]);
  });
});

describe("a connection round each run", () => {
  it("is released at a wait and after a failure, which is reported in its job's scope", async () => {
    let opened = 0;
    const services = { connect: () => ++opened, release: nothing, capture: nothing };
    const { connect, release, capture } = await serveServices(services);
    connect.mockImplementationOnce(failing("The pool is empty."));
    const { middleware, current } = load("./src/middleware.js");
    const { createTestApp, defineQueue, PermanentError } = load("quayside/memory");
    const seen = [];
    const see = () => void seen.push(`${current().tenant} ${current().db.id}`);
    const orders = defineQueue({
      name: "orders",
      async handler(job) {
        await job.step("charge", see, { undo: see });
        await job.sleep("nap", 3600);
        see();
        throw new PermanentError("No stock.");
      },
    });
    const app = createTestApp({ queues: [orders], middleware });
    const { id } = await app.run(orders, {}, { tenant: "acme" });
    expect(seen).toEqual(["acme 1", "acme 2", "acme 3"]);
    expect(release.mock.calls).toEqual([[1], [2], [3]]);
    const scope = { queue: "orders", job: id };
    expect(capture.mock.calls).toEqual([
      ["Error: The pool is empty.", scope],
      ["PermanentError: No stock.", scope],
    ]);
  });
});
