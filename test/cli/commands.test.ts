import { once } from "node:events";
import { readdirSync } from "node:fs";
import http from "node:http";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { createClient } from "../../shared/client/index.js";
import { KEY, useApp } from "../client/app.js";
import { tempFolder } from "../support/folder.js";
import { root } from "../support/host.js";
import { onLoopback } from "../support/listen.js";
import { until } from "../support/wait.js";
import { failure, runBuilt, runCommand } from "./run.js";

const app = useApp();
const folder = tempFolder(afterAll);
const temp = tempFolder(afterAll).dir;
beforeAll(() => (process.chdir(folder.dir), () => process.chdir(root)));
const file = (name, content) => (folder.write(name, content), name);

/** `args` is split at spaces. */
async function quayside(args, { run = runCommand, env = {}, ...options } = {}) {
  env = { QUAYSIDE_URL: app.url, QUAYSIDE_KEY: KEY, TMPDIR: temp, ...env };
  const { code, out, err } = await run(args.split(" "), { env, ...options });
  expect(out + err).not.toContain(KEY);
  return { code, out, err, json: args.includes("--json") ? JSON.parse(out) : undefined };
}
const built = { run: runBuilt };

const numbers = (length) => Array.from({ length }, (_, n) => `{"n":${n}}`).join("\n");

/** Consumes a pull queue for the length of a test, and returns the list that it fills. */
function consume(queue) {
  const texts = [];
  const client = createClient({ url: app.url, key: KEY });
  const keep = (job) => void texts.push(job.text);
  const subscription = client.subscribe(queue, keep, { maxInFlight: 8, waitSeconds: 1 });
  onTestFinished(() => subscription.close());
  return texts;
}

/** `fault` is given the number of each batch from now on. */
function onBatch(fault) {
  let batches = 0;
  app.fault(({ url }) => url.includes("/batch") && fault(++batches));
}

describe("an import", () => {
  it("runs to done, and its failed rows are listed, redriven and discarded", async () => {
    const csv = file(
      "rows.csv",
      "id,amount,note\n007,5,ok\n2,-1,\x1b]0;title\x07\x9b2J\u202e\n3,many,x\n4,1\n5,-2,b\n6,-3,c\n",
    );
    const sent = await quayside(`send rows ${csv} --key-field id --group may --wait`, built);
    expect(sent.out).toBe("Sent 4 jobs to rows as group may. 2 refused.\n1 done, 3 dead.\n");
    expect(sent.err).toMatch(/^line 4: .*amount/m);
    expect(sent.err).toMatch(/^line 5: 2 values, but 3 columns/m);
    expect(sent.code).toBe(1);

    const { jobs } = (await quayside("dead rows --json")).json;
    const byKey = Object.fromEntries(jobs.map((job) => [job.key, job]));
    expect(Object.keys(byKey)).toEqual(["2", "5", "6"]);
    expect(byKey[2].errors[0].message).toContain("\x1b]0;title\x07\x9b2J\u202e");
    for (const args of ["dead rows", "dead rows --json", `status rows ${byKey[2].id}`]) {
      const { out } = await quayside(args);
      expect(out).toContain("negative amount: \\u001b]0;title");
      expect(out.replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
    }
    expect((await quayside("dead rows --limit 1")).err).toContain("the first 1 dead letter.");
    expect((await quayside(`status rows ${byKey[5].id} --payload`)).out).toBe(
      '{"id":"5","amount":"-2","note":"b"}',
    );

    expect((await quayside("discard rows")).code).toBe(2);
    expect((await quayside("redrive rows --error-contains=")).code).toBe(2);
    expect((await quayside(`discard rows ${byKey[6].id} --json`)).json).toEqual({ count: 1 });
    expect((await quayside(`redrive rows ${byKey[6].id}`)).code).toBe(1);
    const redriven = await quayside("redrive rows --error-contains title --json");
    expect(redriven.json).toEqual({ count: 1 });
    expect((await quayside("redrive rows")).out).toBe("Redrove 1 dead letter in rows.\n");
    await until(async () => (await app.api.counts("rows")).done === 3);
    expect((await quayside("status rows --group may")).out).toMatch(/^may +0 +0 +3 +0 +0$/m);
    expect((await quayside("status")).out).toMatch(/^rows +0 +0 +3 +0 +0/m);
  });

  it("resumes after an interruption, and survives a lost reply, with no job twice", async () => {
    const queue = await app.pullQueue();
    const name = file("many.ndjson", numbers(1100));
    onBatch(() => "lost");
    const first = await quayside(`send ${queue} ${name} --retry-seconds 0`);
    expect(first).toMatchObject(failure(3, "same command again"));

    onBatch((batch) => batch === 1 && "lost");
    const input = numbers(1100).replaceAll("\n", "\r\n");
    const second = await quayside(`send ${queue} --json`, { ...built, input });
    expect(second).toMatchObject({ code: 0, json: { accepted: 100, duplicates: 1000 } });
    const { json } = await quayside(`status ${queue} --group ${second.json.group} --json`);
    expect(json.counts.queued).toBe(1100);
    expect(readdirSync(temp)).toEqual([]);
  });

  it("keeps equal records apart, and big integers exact", async () => {
    const queue = await app.pullQueue();
    const texts = consume(queue);
    const input = '[{"id":9007199254740993},{"id":9007199254740993},{"id":9007199254740992}]';
    expect((await quayside(`send ${queue} --wait --json`, { input })).json.counts.done).toBe(3);
    expect(texts.sort().join()).toBe(
      '{"id":9007199254740992},{"id":9007199254740993},{"id":9007199254740993}',
    );
    const byId = `send ${queue} --key-field id --key-prefix x: --wait --json`;
    const keyed = await quayside(byId, { input });
    expect(keyed).toMatchObject({ code: 0, json: { accepted: 2, duplicates: 1 } });
  });

  it.each([
    ["a.json", "[", "]"],
    ["a.ndjson", "", ""],
  ])("keeps every value of %s as it was written", async (name, before, after) => {
    const queue = await app.pullQueue();
    const texts = consume(queue);
    const record = '{"a":[2e18,1E+400,1e-400,-0,1.10,0.1234567890123456789012],"b":"\\ud800 007"}';
    await quayside(`send ${queue} ${file(name, before + record + after)} --wait`);
    expect(texts).toEqual([record]);
  });

  it("sends a table of plain text once it knows the header, and says what it took line 1 for", async () => {
    const queue = await app.pullQueue();
    const texts = consume(queue);
    const send = (args) =>
      quayside(`send ${queue} --wait${args}`, { input: "Name,City\nAnn,Oslo\n" });
    expect(await send("")).toMatchObject(failure(2, "--header-line 1"));
    expect(await send(" --key-field Name")).toMatchObject({
      code: 0,
      err: "Taking line 1 for the column names: Name, City\n",
    });
    expect(await send(" --header-line 1 --columns who,where")).toMatchObject({ code: 0, err: "" });
    expect(texts).toEqual(['{"Name":"Ann","City":"Oslo"}', '{"who":"Ann","where":"Oslo"}']);
    expect((await send(" --columns a,b")).err).toContain("Taking line 1 for data.");
  });

  it.each(["a%41", "a/b", ".."])("waits for a group that is named %s", async (group) => {
    const queue = await app.pullQueue();
    const input = numbers(2);
    const sent = await quayside(`send ${queue} --group ${group} --timeout 0 --json`, { input });
    expect(sent).toMatchObject({ code: 4, json: { group, counts: { queued: 2 } } });
  });

  it("also waits for the records that an earlier import sent", async () => {
    const queue = await app.pullQueue();
    await quayside(`send ${queue} --key-field n`, { input: numbers(3) });
    const args = `send ${queue} --key-field n --json`;
    const input = numbers(2);
    expect(await quayside(`${args} --timeout 0`, { input })).toMatchObject({
      code: 4,
      json: { duplicates: 2, counts: { queued: 2 } },
    });
    consume(queue);
    const waited = await quayside(`${args} --wait`, { input: numbers(4) });
    expect(waited).toMatchObject({ code: 0, json: { accepted: 1, counts: { done: 4 } } });
  });

  it("takes tenants and priorities from fields, and keeps each tenant's keys apart", async () => {
    const queue = await app.pullQueue({
      perTenant: { concurrency: 2, rate: { limit: 50, perSeconds: 1 } },
      sharedLimit: "provider",
    });
    const input = "id,shop,tier\n1,a,HIGH\n1,b,\n1,, Low \n2,a,urgent\n1,a,HIGH\n";
    const args = `send ${queue} --key-field id --order-key-field id --tenant-field shop --json`;
    const sent = await quayside(`${args} --priority-field tier`, { input });
    expect(sent).toMatchObject({ code: 1, json: { accepted: 3, duplicates: 1, refused: 1 } });
    expect(sent.err).toContain('line 5: "tier" is "urgent", not high, normal or low');
    expect((await quayside(`status ${queue}`)).out).toContain(
      "2 at once for each tenant, 50 per 1 s for each tenant, shared limit provider",
    );

    consume(queue);
    expect(await quayside(`${args} --priority low --wait`, { input })).toMatchObject({
      code: 0,
      json: { group: sent.json.group, accepted: 1, duplicates: 4, counts: { done: 4 } },
    });
    const { jobs } = (await app.api.get(`/manage/queues/${queue}/jobs?state=done`)).body;
    expect(jobs.map((job) => [job.tenant, job.key, job.priority].join()).sort()).toEqual([
      ",1,low",
      "a,1,high",
      "a,2,low",
      "b,1,normal",
    ]);
  });

  it("counts the same records under other tenants as another import", async () => {
    const queue = await app.pullQueue();
    const input = '{"shop":7,"tier":null}\n{"other":"b"}';
    await quayside(`send ${queue}`, { input });
    const args = `send ${queue} --tenant-field shop --priority-field tier --timeout 0 --json`;
    const { json } = await quayside(args, { input });
    expect(json).toMatchObject({ accepted: 2, counts: { queued: 2 } });
  });

  it("waits for room in a full queue, and keeps the order of an order key", async () => {
    const queue = await app.pullQueue({ maxLength: 4 });
    const lines = Array.from({ length: 12 }, (_, n) => `{"customer":"c${n % 2}","n":${n}}`);
    const args = `send ${queue} ${file("ordered.ndjson", lines.join("\n"))} --order-key-field customer`;
    const stuck = await quayside(`${args} --retry-seconds 0 --json`);
    expect(stuck).toMatchObject({ code: 3, json: { error: { code: "queue_full" } } });

    const texts = consume(queue);
    expect(await quayside(`${args} --wait`)).toMatchObject({ code: 0 });
    for (const customer of ["c0", "c1"]) {
      const of = (all) => all.filter((line) => line.includes(customer));
      expect(of(texts)).toEqual(of(lines));
    }
  });

  it("sends no later request while a row of an order key waits for room", async () => {
    const queue = await app.pullQueue({ maxLength: 1 });
    // Two of these rows fill a request.
    const pad = "x".repeat(1_500_000);
    const lines = Array.from({ length: 5 }, (_, n) => JSON.stringify({ customer: "c", n, pad }));
    const texts = consume(queue);
    const input = lines.join("\n");
    const sent = await quayside(`send ${queue} --order-key-field customer --wait`, { input });
    expect(sent).toMatchObject(failure(0, "Waiting for room"));
    expect(texts.map((line) => JSON.parse(line).n)).toEqual([0, 1, 2, 3, 4]);
  });

  it("holds back the second half of a split request when the first half meets a full queue", async () => {
    const queue = await app.pullQueue({ maxLength: 1 });
    let requests = 0;
    onBatch((batch) => (requests = batch) === 1 && 413);
    const input = [0, 1, 2, 3].map((n) => `{"c":"x","n":${n}}`).join("\n");
    const args = `send ${queue} --order-key-field c --retry-seconds 0 --json`;
    expect((await quayside(args, { input })).json.error.code).toBe("queue_full");
    expect(requests).toBe(2);
  });

  it("shows a progress bar at a terminal only", async () => {
    const terminal = { ...built, answer() {} };
    const { err } = await quayside(`send echo ${file("two.ndjson", numbers(2))}`, terminal);
    expect(err).toMatch(/Sending \[.*\/2/);
    expect((await quayside("send echo", { input: numbers(3) })).err).toBe("");
  });

  it("says that a table holds strings, if the schema refuses every row", async () => {
    const hint = "A table's values are sent as strings.";
    const send = (input) => quayside("send rows", { input });
    expect(await send("id,amount\n1,5 kg\n")).toMatchObject(failure(1, hint));
    expect((await send('{"id":"1","amount":"5 kg"}')).err).not.toContain(hint);
  });

  it("sends nothing from a file that breaks late", async () => {
    const queue = await app.pullQueue();
    const name = file("cut.json", `[${numbers(3000).replaceAll("\n", ",\n")},\n{"n":oops}]`);
    const sent = await quayside(`send ${queue} ${name}`);
    expect(sent).toMatchObject(failure(2, "cut.json: line 3001: not valid JSON"));
    expect((await app.api.counts(queue)).queued).toBe(0);
  });
});

it("pauses a queue, which still accepts jobs, and resumes it", async () => {
  const queue = await app.pullQueue();
  expect((await quayside(`pause ${queue} --json`)).json.paused).toBe(true);
  expect((await quayside(`status ${queue}`)).out).toContain("paused");
  const waited = await quayside(`send ${queue} --timeout 0.3 --json`, { input: numbers(2) });
  expect(waited).toMatchObject({ code: 4, json: { accepted: 2, counts: { queued: 2 } } });
  expect((await quayside(`resume ${queue}`)).out).toBe(`Resumed ${queue}.\n`);
  consume(queue);
  expect((await quayside(`send ${queue} --wait`, { input: numbers(2) })).out).toContain("2 done.");
});

it.each([
  ["send echo missing.csv", {}, 2, "missing.csv: there is no such file"],
  ["send echo", { input: "" }, 2, "there are no records"],
  ["send echo --key-field id", { input: "ID,name\n1,a\n" }, 2, "fields are: ID, name"],
  ["send echo --tenant-field shop", { input: '{"Shop":"a"}' }, 2, "fields are: Shop"],
  ["send echo --priority urgent", {}, 2, "high, normal, low"],
  ["send echo --priority low --priority-field tier", {}, 2, "cannot be used with"],
  ["send rows", { input: '[{"amount":"x"},{}]' }, 1, "line 1, record 2: amount"],
  ["send nowhere", { input: "[1]" }, 3, "nowhere"],
  ["status", { env: { QUAYSIDE_KEY: `${KEY}-not` } }, 3, "Set QUAYSIDE_KEY"],
  [`status --key=${KEY}`, {}, 2, "QUAYSIDE_KEY"],
  [`status --url http://127.0.0.1/?code=${KEY}`, {}, 2, "the app's origin"],
  ["status --route-prefix wrong", {}, 3, "route prefix"],
  ["status --host-prefix wrong", {}, 3, "route prefix"],
  ["stauts", built, 2, "Did you mean status?"],
  [`--key=${KEY} status`, built, 2, "unknown option '--key'"],
  [`dev --storge=AccountKey=${KEY}`, built, 2, "unknown option '--storge'"],
  ["dev --port many", built, 2, "A port is a number"],
  ["pause", built, 2, "missing required argument"],
])("explains `%s`", async (args, options, code, message) => {
  expect(await quayside(args, options)).toMatchObject(failure(code, message));
});

it("says at once that nothing listens", async () => {
  const server = http.createServer();
  const url = `http://127.0.0.1:${await onLoopback(server)}`;
  await once(server.close(), "close");
  const { code, err } = await quayside(`status --url ${url} --retry-seconds 1000`);
  expect([code, err]).toEqual([3, expect.stringContaining("Start the app")]);
});
