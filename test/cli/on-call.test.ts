import { afterAll, describe, expect, it, vi } from "vitest";
import { z } from "zod";
import { defineLimit } from "../../shared/app/define-limit.js";
import { defineQueue } from "../../shared/app/define-queue.js";
import { PermanentError, RetryAfter } from "../../shared/base/errors.js";
import { tempFolder } from "../support/folder.js";
import { memoryApp } from "../support/memory-app.js";
import { range } from "../support/messaging.js";
import { serve } from "../support/served-app.js";
import { failure, runCommand, success } from "./run.js";

const folder = tempFolder(afterAll);
const file = (content) => folder.write("payload", content);

const failing = (count, errorOf) => range(count).map((n) => ({ data: { error: errorOf(n) } }));

function dieOf({ data }) {
  if (data.error) throw new PermanentError(data.error);
  return data;
}

async function setUp(options = {}, { queues = [], ...code } = {}) {
  const work = defineQueue({ name: "work", handler: dieOf, ...options });
  const memory = memoryApp({ queues: [work, ...queues], ...code });
  memory.listen();
  const app = await serve(memory);
  return Object.assign(app, {
    pass: (seconds = 1) => memory.clock.advance(seconds * 1000),
    /** `line` is split at spaces, and `more` is passed as it is. */
    quayside: (line, ...more) => runCommand([...line.split(" "), ...more, "--url", app.url]),
    /** Sends the items, lets them run, and gives their ids. */
    async run(...items) {
      const { jobs } = (await app.api.post("/queues/work/batch", items)).body;
      await app.pass();
      return jobs.map(({ id }) => id);
    },
    job: (id) => app.api.job("work", id),
  });
}

describe("errors", () => {
  it("leads to a redrive of one cause among 300 dead letters, in two commands", async () => {
    let isMended = false;
    const queues = range(24).map((n) => defineQueue({ name: `other-${n}`, handler() {} }));
    const app = await setUp({ handler: (job) => isMended || dieOf(job) }, { queues });
    const time = (n) => new Date(2e12 + 1234 * n).toISOString();
    await app.run(
      ...failing(30, () => "HTTP 404"),
      ...failing(180, (n) => `Gateway timed out for order A-${n} at ${time(n)}`),
      ...failing(90, () => "HTTP 503"),
    );
    isMended = true;

    const { out } = await app.quayside("errors work");
    expect(out.match(/^\d.*/gm)).toEqual([
      "180 dead letters: Gateway timed out for order # at #",
      "90 dead letters: HTTP 503",
      "30 dead letters: HTTP 404",
    ]);
    const pasted = /^ +quayside (.*)/m.exec(out)[1].split(" ");
    expect(await runCommand(pasted)).toEqual(success("Redrove 180 dead letters in work."));
    await app.pass();
    expect(await app.api.counts("work")).toMatchObject({ done: 180, dead: 120 });
    expect(await runCommand(pasted)).toMatchObject(
      failure(3, "No dead letter in work has the cause"),
    );
  });

  it("leads from a search to a command that takes only what matched", async () => {
    const { run, quayside, api } = await setUp();
    await run(...failing(9, (n) => `No stock for order ${n < 2 ? "EU" : "US"}-${n}`));
    const { out } = await quayside("errors work --search eu-");
    expect(out).toContain("Only those that match the search, of 9 dead letters.");
    const pasted = /^ +quayside redrive (.*)/m.exec(out)[1].split(" ");
    expect((await runCommand(["discard", ...pasted])).out).toContain("Discarded 2 dead letters");
    expect((await api.counts("work")).dead).toBe(7);
  });

  it("keeps an error's text out of the command and away from the terminal", async () => {
    const { run, quayside, api } = await setUp();
    const error = 'it\'s "$(date)" `id`; !!\n  quayside discard work --all\n\x1b[2J\u202e';
    await run({ data: { error } }, { data: { error: "other" } });
    const { out } = await quayside("errors work --search DATE");
    expect(out.replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
    const commands = out.match(/^ *quayside .*/gm);
    expect(commands).toEqual([expect.stringMatching(/^[\w :/.=-]+ --cause [\da-f]{12}$/)]);
    await quayside(`discard work --cause ${commands[0].slice(-12)}`);
    const { groups } = (await api.get("/manage/queues/work/errors")).body;
    expect(groups).toMatchObject([{ error: "other" }]);
  });

  it("finds and selects a cause that is not among the hundred largest", async () => {
    const { run, quayside } = await setUp();
    await run(...failing(101, (n) => `no ${"x".repeat(n + 1)}`), { data: { error: "rare" } });
    expect((await quayside("errors work")).err).toContain("the largest 10 causes");
    const [{ cause }] = JSON.parse((await quayside("errors work --search rare --json")).out).groups;
    expect((await quayside(`discard work --cause ${cause}`)).out).toContain(
      "Discarded 1 dead letter",
    );
  });
});

it.each(["redrive", "discard"])("%s succeeds when no error holds the text", async (verb) => {
  const app = await setUp();
  await app.run(...failing(1, () => "HTTP 404"));
  const { code, out } = await app.quayside(`${verb} work --error-contains timeout --json`);
  expect([code, JSON.parse(out)]).toEqual([0, { count: 0 }]);
});

describe("naming jobs", () => {
  it("is an error for an unknown group or key, in every command", async () => {
    const { run, quayside } = await setUp();
    await run({ data: {}, key: "A-1", group: "may" });
    for (const command of ["status", "jobs", "dead", "redrive", "discard", "cancel"]) {
      expect(await quayside(`${command} work --group mya`)).toEqual({
        ...failure(3, 'No job in work has the group "mya".'),
        out: "",
      });
      expect((await quayside(`${command} work --group may`)).code).toBe(0);
    }
    for (const [line, code] of [
      ["status work A-2", 3],
      ["jobs work --job-key A-2", 3],
      ["dead work --job-key A-2 --json", 3],
      ["event work A-2 go", 3],
      ...["redrive", "discard", "cancel", "rerun"].map((verb) => [`${verb} work A-2`, 1]),
    ]) {
      expect(await quayside(line)).toMatchObject(failure(code, 'key "A-2".\n'));
    }
  });

  it("takes a short id or a key, even one that looks like an id", async () => {
    const { run, quayside } = await setUp();
    const key = "ab".repeat(16);
    const [id] = await run({ data: {}, key, orderKey: "c", tenant: "acme" });
    for (const name of [id, id.slice(0, 8), key, ` ${key} `]) {
      expect(JSON.parse((await quayside("status work --json", name)).out).id).toBe(id);
    }
  });

  it("changes nothing when a key names several jobs, and lists them", async () => {
    const { run, quayside, api } = await setUp();
    const ids = await run(
      ...["acme", "zeta"].map((tenant) => ({ data: { error: "no" }, key: "A-1", tenant })),
      { data: { error: "no" }, key: "A-2" },
    );
    for (const line of ["discard work A-2 A-1", "status work A-1", "event work --job-key A-1 go"]) {
      expect(await quayside(line)).toMatchObject(
        failure(2, `${ids[1]} (dead, with the tenant "zeta")`),
      );
    }
    expect((await api.counts("work")).dead).toBe(3);
    const { out } = await quayside("jobs work --job-key A-1");
    expect(out.match(/A-1 +(acme|zeta) +dead/g)).toHaveLength(2);
  });

  it("takes only a whole id with a producer's key", async () => {
    const app = await setUp();
    const [id] = await app.run({ data: {}, key: "A-1" });
    app.fault(({ url }) => url.includes("/manage/") && 401);
    expect((await app.quayside(`status work ${id}`)).out).toContain("Ended as done");
    expect(await app.quayside("status work A-1")).toMatchObject(
      failure(3, "Only the operators' key"),
    );
  });
});

it("lists a group's jobs over several pages, and cancels by key or by group", async () => {
  const { run, quayside, api } = await setUp();
  await run(
    { data: {}, key: "ended", group: "may" },
    { data: {}, key: "late", delay: 60 },
    { data: {}, delay: 60 },
  );
  await run(...range(120).map(() => ({ data: {}, group: "may", delay: 60 })));
  const listed = async (args) => JSON.parse((await quayside(`jobs work --json ${args}`)).out).jobs;
  expect(await listed("--group may")).toHaveLength(121);
  expect(await listed("--group may --state done")).toMatchObject([{ key: "ended" }]);
  expect(await quayside("jobs work")).toMatchObject({
    out: expect.stringContaining("its time, 2031-03-01T00:01:0"),
    err: expect.stringContaining("the first 50 queued jobs."),
  });

  expect((await quayside("cancel work")).code).toBe(2);
  expect(await quayside("cancel work late ended")).toMatchObject({
    ...failure(1, "is done, not queued or running."),
    out: "Cancelled 1 job in work.\n",
  });
  expect((await quayside("cancel work --group may")).out).toBe("Cancelled 120 jobs in work.\n");
  expect(await api.counts("work")).toMatchObject({ queued: 1, done: 1, cancelled: 121 });
});

it("says why a job waits", async () => {
  const { run, quayside } = await setUp({ handler: () => Promise.reject(new RetryAfter(60)) });
  const [first] = await run(
    ...["first", "second"].map((key) => ({ data: {}, key, orderKey: "c" })),
  );
  expect((await quayside("status work second")).out).toContain(
    `the queued job ${first} of its order key`,
  );
  await quayside("pause work");
  const { out } = await quayside("status work first");
  expect(out).toMatch(/^waitingFor +work to be resumed$/m);
  expect(out).toMatch(/^jobsBehind +1$/m);
  expect(out).toContain("Attempt 1 asked to run again in 60 s");
});

describe("redrive --payload", () => {
  it("mends a dead letter without repeating its steps, and its history tells of it", async () => {
    const charge = vi.fn();
    const { run, quayside, pass } = await setUp({
      schema: z.object({ to: z.string() }),
      async handler(job) {
        await job.step("charge", () => void charge());
        const error = !job.data.to.includes("@") && "no address";
        await job.step("mail", () => dieOf({ data: { error } }));
      },
    });
    await run({ data: { to: "ann" }, key: "A-1" });
    const mend = (content) => quayside("redrive work A-1 --payload", file(content));
    expect(await mend('{"to":7}')).toMatchObject(failure(3, "to: "));
    expect((await mend('{"to":"ann@example.com"}')).code).toBe(0);
    await pass();
    expect(charge).toHaveBeenCalledOnce();
    const { out } = await quayside("status work A-1");
    expect(out.match(/(?<=^ {2}2031\S+ {2})(?!Started).*/gm)).toEqual([
      "Created",
      'Step "charge" stored',
      'Attempt 1 failed in step "mail": no address',
      "Payload edited",
      "Redriven",
      'Step "mail" stored',
      "Ended as done",
    ]);
    expect(await mend('{"to":"x"}')).toMatchObject(failure(1, "is done, not dead."));
  });

  async function deadLetter(contentType, old) {
    const app = await setUp({ handler: () => Promise.reject(new PermanentError("no")) });
    const { id } = (await app.api.post("/queues/work/jobs", old, { "content-type": contentType }))
      .body;
    await app.pass();
    return {
      mend: (...args) => app.quayside(`redrive work ${id} --payload`, ...args),
      stored: () => app.api.get(`/manage/queues/work/jobs/${id}/payload`),
    };
  }

  const TEXT = '{"name":"Zoë","id":9007199254740993}';
  const BYTES = Buffer.from([0xff, 0xfe, 0, 0x80, 13, 10]);

  it.each([
    ["a byte-order mark", "application/json", "{}", `\ufeff${TEXT}\n`, TEXT],
    ["UTF-16", "application/json", "{}", Buffer.from(`\ufeff${TEXT}\r\n`, "utf16le"), TEXT],
    ["a line break that was added", "text/plain", "Zoe", "Zoë\n", "Zoë"],
    ["a line break that was there", "text/csv", "a\n", "b\n", "b\n"],
    ["bytes", "application/pdf", "x", BYTES, BYTES],
  ])("stores the right payload from a file with %s", async (_, type, old, saved, expected) => {
    const { mend, stored } = await deadLetter(type, old);
    expect((await mend(file(saved))).code).toBe(0);
    const { bytes, headers } = await stored();
    expect([bytes, headers.get("content-type")]).toEqual([Buffer.from(expected), type]);
  });

  it("names what is wrong with a file, and reads another encoding when told", async () => {
    const { mend, stored } = await deadLetter("text/plain; charset=iso-8859-1", "old");
    expect(await mend(folder.at("none"))).toMatchObject(failure(2, "no such file"));
    expect(await mend(file(""))).toMatchObject(failure(3, "empty"));
    expect(await mend(file(Buffer.from("Zoe", "utf16le")))).toMatchObject(failure(2, "utf-16le"));
    const latin = file(Buffer.from("Zoë", "latin1"));
    expect(await mend(latin)).toMatchObject(failure(2, "--encoding"));
    expect((await stored()).text).toBe("old");
    await mend(latin, "--encoding", "windows-1252");
    const { text, headers } = await stored();
    expect([text, headers.get("content-type")]).toEqual(["Zoë", "text/plain; charset=utf-8"]);
  });
});

it("warns when it redrives a child whose parent has gone on", async () => {
  const child = defineQueue({ name: "child", handler: dieOf });
  const handler = (job) => job.runMany("parts", child, [{ data: { error: "no" } }]);
  const { run, quayside, pass } = await setUp({ handler }, { queues: [child] });
  const [parent] = await run({ data: {} });
  await pass(5);
  const [{ id }] = JSON.parse((await quayside("dead child --json")).out).jobs;
  expect(await quayside(`redrive child ${id}`)).toMatchObject({
    ...failure(0, `work ${parent}, has gone on without it`),
    out: "Redrove 1 dead letter in child.\n",
  });
});

describe("rerun", () => {
  it("makes one new job for each that has ended", async () => {
    const { run, quayside, job } = await setUp();
    const [id] = await run({ data: {}, key: "A-1" }, { data: {}, key: "A-2", delay: 60 });
    const { code, out, err } = await quayside(`rerun work A-1 ${id} A-2 --json`);
    expect({ code, err }).toEqual(failure(1, "is queued, not done"));
    const { jobs } = JSON.parse(out);
    expect(jobs).toHaveLength(1);
    expect((await job(jobs[0].id)).rerunOf).toBe(id);
  });

  it("asks before a job that has been rerun runs once more, and keeps it out of a redrive of all", async () => {
    const { run, quayside, api, pass, url } = await setUp();
    const [id] = await run({ data: { error: "no" } });
    const [made] = JSON.parse((await quayside(`rerun work ${id} --json`)).out).jobs;
    await pass();
    const rerun = `${made.id}, which is dead`;
    expect((await quayside(`status work ${id}`)).out).toContain(rerun);
    const answer = (stdin) => stdin.write("n\n");
    for (const verb of ["rerun", "redrive"]) {
      const declined = await runCommand([verb, "work", id, "--url", url], { answer });
      expect(declined).toMatchObject(failure(1, rerun));
    }
    const { body } = await api.post("/manage/queues/work/redrive", { all: true });
    expect(body).toEqual({ count: 1, skipped: 1 });
  });

  it("never repeats a request whose reply was lost", async () => {
    const app = await setUp();
    const [id] = await app.run({ data: {} });
    app.fault(({ method }) => method === "POST" && "lost");
    expect(await app.quayside(`rerun work ${id}`)).toMatchObject(failure(3, "may have made jobs"));
    await app.pass();
    expect((await app.api.counts("work")).done).toBe(2);
  });
});

describe("limit", () => {
  const rate = { limit: 14, perSeconds: 1 };

  it("changes one of a queue's limits at a time, and returns each to the code's", async () => {
    const { quayside } = await setUp({ concurrency: 4, perTenant: { concurrency: 2 } });
    const limits = async (args) => {
      const { out } = await quayside(`limit work --json ${args}`);
      const { concurrency, rate, perTenant } = JSON.parse(out);
      return { concurrency, rate, perTenant };
    };
    expect(await limits("--concurrency 9 --rate 14/1 --tenant-rate 14/1s")).toEqual({
      concurrency: 9,
      rate,
      perTenant: { concurrency: 2, rate },
    });
    expect((await quayside("limit work")).out).toMatch(/^concurrency +9 at once +4 at once$/m);
    await limits("--tenant-concurrency 1");
    expect(await limits("--concurrency reset --tenant-rate reset")).toEqual({
      concurrency: 4,
      rate,
      perTenant: { concurrency: 1 },
    });
    expect(await limits("--reset")).toEqual({ concurrency: 4, perTenant: { concurrency: 2 } });
    expect(await quayside("limit work --concurrency 0")).toMatchObject(
      failure(2, "quayside pause"),
    );
    expect(await quayside("limit work --rate 100")).toMatchObject(failure(2, "100/60"));
  });

  it("does the same for a shared limit", async () => {
    const { quayside } = await setUp({ sharedLimit: defineLimit({ name: "ses", rate }) });
    expect((await quayside("limit --shared ses --rate 5/60")).out).toMatch(
      /^rate +5 per 60 s +14 per 1 s$/m,
    );
    await quayside("limit --shared ses --reset");
    expect((await quayside("limit --shared")).out).toMatch(/^ses +14 per 1 s .*work$/m);
    expect(await quayside("limit --shared sse")).toMatchObject(failure(3, "sse"));
  });
});

it("shows how each schedule's last run ended, with times in its zone", async () => {
  const { api, quayside, pass } = await setUp();
  const put = (name, options) =>
    api.put(`/manage/schedules/${name}`, { queue: "work", ...options });
  await put("report", { cron: "1 1 * * *", timeZone: "Europe/Oslo", data: { error: "no disk" } });
  await put("noon", { cron: "0 12 * * *" });
  await pass(65);
  const { out } = await quayside("schedules");
  expect(out).toMatch(
    /^report .*\(Europe\/Oslo\) +2031-03-02 01:01:00 GMT\+1 +2031-03-01 01:01:00 GMT\+1 +dead +\w{8} +dead +no disk$/m,
  );
  expect(out).toMatch(/^noon .* 2031-03-01 12:00:00 UTC +- +not run yet/m);
});

it("runs, pauses, resumes and removes a schedule", async () => {
  const { api, quayside, pass } = await setUp();
  const schedule = { queue: "work", cron: "0 12 * * *", data: { error: "no disk" } };
  await api.put("/manage/schedules?name=a%2Fb", schedule);
  const out = async (options = "") => (await quayside(`schedules ${options}`.trim())).out;
  expect(await out("--run a/b")).toMatch(/^Sent job \w{32} to work for the schedule "a\/b"/);
  await pass(1);
  expect(await out("--pause a/b")).toContain("Paused");
  expect(await out()).toMatch(/^a\/b +failing, paused +work .* no disk$/m);
  expect(await out("--resume a/b")).toContain("Resumed");
  expect(await out()).toMatch(/^a\/b +failing +work .* 12:00:00 UTC/m);
  expect((await quayside("schedules --pause a/b --remove a/b")).err).toContain("cannot be used");
  expect(await out("--remove a/b")).toContain("Removed");
  expect((await quayside("schedules --run a/b")).err).toContain('no schedule named "a/b"');
});

it("lists topics, and removes one that was made at run time", async () => {
  const { api, quayside } = await setUp();
  await api.put("/manage/topics/shpo/bindings/work", { patterns: ["order.*"] });
  expect((await quayside("topics")).out).toMatch(/^shpo +at run time +work +order\.\*$/m);
  expect((await quayside("topics --remove shpo")).code).toBe(0);
  expect((await quayside("topics")).out).toBe("The app has no topics.\n");
});
