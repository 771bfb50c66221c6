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

  it("takes a number as a CSV file gives it, but not an empty cell or a word", async () => {
    const { insertReadings } = await serveServices({ insertReadings() {} });
    const { readings } = load("./src/readings.js");
    const app = testApp(readings);
    const items = ["1.5", "", "none"].map((value) => ({ data: { sensor: "a", value } }));
    expect(await readings.sendMany(items)).toMatchObject({ accepted: 1, refused: 2 });
    await app.drain();
    expect(insertReadings.mock.calls[0][0]).toMatchObject([{ value: 1.5 }]);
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

describe("a saga", () => {
  const trip = { id: "T-1", cents: 150_000 };

  /** `hotel` is what booking the hotel does. `log` has each call that succeeded. */
  async function start(hotel: () => unknown) {
    const log = [];
    const did = (what) => (log.push(what), what);
    const services = await serveServices({
      charge: () => did("charge"),
      refund: (id) => did(`undo ${id}`),
      book: async (what) => (what === "hotel" && (await hotel()), did(what)),
      cancelBooking: (id) => did(`undo ${id}`),
    });
    const { trips } = load("./src/trips.js");
    return { ...services, log, trips, app: testApp(trips) };
  }
  const keysOf = (spy) => new Set(spy.mock.calls.map((args) => args.at(-1)));

  it("outlasts a passing fault, and undoes nothing", async () => {
    const { app, trips, log } = await start(vi.fn().mockImplementationOnce(failing("No answer.")));
    expect((await app.run(trips, trip)).result).toEqual({ flight: "flight", hotel: "hotel" });
    expect(log).toEqual(["charge", "flight", "hotel"]);
  });

  it.each([
    ["Refused: no room.", 1],
    ["No answer.", 5],
  ])("undoes the others after %j, and books anew in a redrive", async (error, tries) => {
    const hotel = vi.fn(failing(error));
    const { app, trips, log, charge, refund } = await start(hotel);
    refund.mockImplementationOnce(failing("The bank is down."));
    const { id, state } = await app.run(trips, trip);
    expect(state).toBe("dead");
    expect(hotel).toHaveBeenCalledTimes(tries);
    expect(log.splice(0)).toEqual(["charge", "flight", "undo flight", "undo charge"]);
    expect([refund.mock.calls.length, keysOf(refund).size]).toEqual([2, 1]);

    hotel.mockImplementation(nothing);
    await app.redrive(trips);
    expect((await app.wait(trips, id)).state).toBe("done");
    expect(log).toEqual(["charge", "flight", "hotel"]);
    expect(keysOf(charge).size).toBe(2);
  });

  it("undoes a trip that is cancelled while its hotel is being booked", async () => {
    const { app, trips, log } = await start(() => trips.cancel({ key: "T-1" }));
    expect((await app.run(trips, trip, { key: "T-1" })).state).toBe("cancelled");
    expect(log.slice(3)).toEqual(["undo hotel", "undo flight", "undo charge"]);
  });
});

describe("a conversation", () => {
  it("answers each message once and in order, past repeats and a lost reply", async () => {
    const { writeAnswer, postAnswer } = await serveServices({
      writeAnswer: (transcript) => `${transcript.at(-1)} ${transcript.length}`,
      postAnswer: nothing,
    });
    postAnswer.mockImplementationOnce(failing("No answer."));
    const { chats, received } = load("./src/chats.js");
    const app = testApp(chats);

    for (const id of ["1", "2", "1"]) await received("c", id, { text: "yes" });
    await app.advance(600);
    await received("c", "2", { text: "yes" });
    await received("c", "3", { text: "bye", isLast: true });
    const { result } = await chats.wait({ key: "c" });

    expect(result).toEqual(["yes", "yes 1", "yes", "yes 3", "bye", "bye 5"]);
    expect(writeAnswer).toHaveBeenCalledTimes(3);
    const byKey = new Map(postAnswer.mock.calls.map(([, text, key]) => [key, text]));
    expect([...byKey.values()]).toEqual(["yes 1", "yes 3", "bye 5"]);
    await expect(received("c", "4", { text: "?" })).rejects.toMatchObject({ code: "job_finished" });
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
