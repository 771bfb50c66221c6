import { describe, expect, it } from "vitest";
import { retire, useApp } from "../dashboard/app.js";
import { until } from "../support/wait.js";
import { failure, runBuilt, runCommand, success } from "./run.js";

const app = useApp();
const quayside = (args, { run = runCommand, ...options } = {}) =>
  run([...args.split(" "), "--url", app.url], options);

/** Runs `meanwhile` in place of passing on the reply to the next POST. */
function loseFirstReply(meanwhile) {
  let posts = 0;
  app.fault(({ method }) => method === "POST" && ++posts === 1 && meanwhile);
}

describe("discard at a terminal", () => {
  it.each([
    ["--all", 3, runBuilt],
    ["--error-contains full", 2],
    ["--error-contains A-17", 1],
    ["--group a/b%2F", 1],
  ])(
    "counts what %s takes, and takes no more than that",
    async (selection, count, run = runCommand) => {
      const { queue } = await app.deadLetters("disk full", "order A-17 is gone");
      const addOne = () => app.addDeadLetter(queue, "full", "?group=a/b%252F");
      await addOne();
      let later;
      const { code, out, err } = await quayside(`discard ${queue} ${selection}`, {
        run,
        async answer(input) {
          later = await addOne();
          input.write("y\n");
        },
      });
      expect(err).toContain(`Discard ${count} dead letter`);
      expect(out).toContain(`Discarded ${count} dead letter`);
      expect(code).toBe(0);
      expect((await app.api.job(queue, later)).state).toBe("dead");
    },
  );

  it.each(["\n", "no\n", ""])("keeps everything when the input is %j", async (reply) => {
    const { queue } = await app.deadLetters("no");
    const answer = (input) => input.end(reply);
    expect((await quayside(`discard ${queue} --all`, { answer })).code).toBe(1);
    expect((await app.api.counts(queue)).dead).toBe(1);
  });

  it("does not ask about ids, or with --yes", async () => {
    const { queue, ids } = await app.deadLetters("a", "b");
    const answer = (input) => input.end();
    for (const selection of [ids[0], "--all --yes"]) {
      const { out } = await quayside(`discard ${queue} ${selection}`, { answer });
      expect(out).toBe(`Discarded 1 dead letter in ${queue}.\n`);
    }
  });
});

describe("a request that is sent again after a lost reply", () => {
  it("discards no job that died in between", async () => {
    const { queue } = await app.deadLetters("early");
    let later;
    loseFirstReply(async () => (later = await app.addDeadLetter(queue, "late")));
    const { code, err } = await quayside(`discard ${queue} --all`);
    expect(code).toBe(0);
    expect(err).toContain("missing from the count");
    expect((await app.api.job(queue, later)).state).toBe("dead");
    expect((await app.api.counts(queue)).dead).toBe(1);
  });

  it.each(["--all", "an id"])("redrives a job only once, given %s", async (given) => {
    const { queue, ids } = await app.deadLetters("first");
    loseFirstReply(() => app.failNext(queue, "second"));
    await quayside(`redrive ${queue} ${given === "--all" ? given : ids[0]}`);
    expect(await app.api.job(queue, ids[0])).toMatchObject({ state: "dead", attempt: 2 });
  });
});

it("takes a dead letter's new payload from standard input", async () => {
  const { queue, ids } = await app.deadLetters("typo");
  const { code } = await quayside(`redrive ${queue} ${ids[0]} --payload -`, { input: '{"a":1}\n' });
  expect(code).toBe(0);
  expect((await app.payloadOf(queue, ids[0])).text).toBe('{"a":1}');
});

describe("move", () => {
  it("empties a retired queue that status points out", async () => {
    await retire(app, "invoices");
    const { out, err } = await quayside("status");
    expect(out).toMatch(/^invoices +2 +0 +1 +1 +0 .* retired$/m);
    expect(err).toContain("quayside move invoices TO");

    const to = await app.pullQueue();
    expect(await quayside(`move invoices ${to}`)).toEqual(
      success(`Moved 3 jobs from invoices to ${to}. Also moved 1 done or cancelled job.`),
    );
    expect(await app.api.counts(to)).toMatchObject({ queued: 2, done: 1, dead: 1 });
  });

  it("ends with code 1 when jobs stay behind", async () => {
    await retire(app, "refunds");
    const to = await app.pullQueue();
    await app.api.post(`/queues/${to}/jobs?key=first`, { other: true });
    const { code, out, err } = await quayside(`move refunds ${to} --json`);
    expect([code, JSON.parse(out)]).toMatchObject([1, { count: 2, skipped: 1, ended: 1 }]);
    expect(err).toContain("1 job stayed in refunds.");
  });

  it("refuses a queue in use until it is paused", async () => {
    const { queue } = await app.deadLetters("no");
    const to = await app.pullQueue();
    const refused = await quayside(`move ${queue} ${to}`);
    expect([refused.code, refused.err]).toEqual([3, expect.stringMatching(/pause/i)]);
    await quayside(`pause ${queue}`);
    expect((await quayside(`move ${queue} ${to}`)).out).toContain("Moved 1 job ");
  });
});

describe("status", () => {
  it("counts a group whose name a path could not carry", async () => {
    const queue = await app.pullQueue();
    await app.api.post(`/queues/${queue}/jobs?group=${encodeURIComponent("50%/a%2Fb")}`, {});
    expect((await quayside(`status ${queue} --group 50%/a%2Fb`)).out).toMatch(/^50%\/a%2Fb +1 /m);
  });

  it("says why a result was left out", async () => {
    const { id } = (await app.api.post("/queues/pings/jobs", {})).body;
    const { resultOmitted } = await app.api.ended("pings", id);
    expect(resultOmitted).toContain("reply");
    expect((await quayside(`status pings ${id}`)).out).toContain(resultOmitted);
  });
});

describe("a job that waits", () => {
  /** A job that has gone on without its dead child, and waits for an approval. */
  async function waitingParent(key) {
    const data = { key, tenant: "acme", parts: [{}, { error: key }] };
    const id = await app.submit("reports", data, `?key=${key}&tenant=acme&group=g`);
    await until(async () => (await app.api.job("reports", id)).waitingFor?.type === "event");
    const children = await app.api.get(`/manage/queues/reports/jobs/${id}/children?name=parts`);
    return { id, child: children.body.jobs[1].id, data };
  }

  it("says what it waits for, and goes on at an event", async () => {
    const { id, data } = await waitingParent("june");
    const { out } = await quayside(`status reports ${id}`);
    expect(out).toMatch(/^waitingFor +the event "approval", until \d/m);
    expect(out).toMatch(/^children +parts: 1 done, 1 dead$/m);
    const send = "send reports --format json --key-field key --tenant-field tenant --group g";
    for (const [args, code, text, input] of [
      [`${send} --timeout 0`, 4, `Job ${id} waits for the event "approval"`, JSON.stringify(data)],
      [`event reports ${id} approval yes`, 2, "not JSON"],
      [`event reports ${id}`, 2, "the event's name"],
      ["event reports --job-key june --tenant other approval", 3, 'the tenant "other"'],
    ]) {
      expect(await quayside(args, { input })).toMatchObject(failure(code, text));
    }

    const sent = await quayside('event reports --job-key june --tenant acme approval {"by":"Ann"}');
    expect(sent).toEqual(success(`Sent the event "approval" to job ${id}.`));
    expect((await app.api.ended("reports", id)).result).toEqual({ by: "Ann" });
    const repeat = await quayside(`event reports ${id} approval {"by":"Ann"} --json`);
    expect(JSON.parse(repeat.out)).toEqual({ id, duplicate: true });
  });

  it("points out a dead child that its parent has gone on without", async () => {
    const { id, child } = await waitingParent("july");
    const status = await quayside(`status reports ${child}`);
    const dead = await quayside("dead reports");
    const redriven = await quayside("redrive reports --error-contains july");
    expect(status.out).toContain(`reports ${id}, which has gone on without this job`);
    expect(dead.out).toMatch(new RegExp(`^${child} .* reports ${id} \\(has gone on\\)$`, "m"));
    expect(redriven.out).toBe("Redrove 0 dead letters in reports.\n");
    expect(redriven.err).toContain("Left 1 job whose parent has gone on,");
  });
});
