import { randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { until } from "../../support/wait.js";
import { messages, type Rig, sha256, useRig } from "./rig.js";

const queues = {
  inbox: { source: { queue: "inbox" } },
  encoded: { source: { queue: "encoded", encoding: "base64", connection: "PARTNER" } },
  verbatim: { source: { queue: "verbatim", encoding: "text" } },
  payments: { source: { queue: "payments" }, schema: true },
  legacy: { source: { queue: "legacy" } },
};
// Polling is most of this file's work, and no wake-up is poisoned here.
const unpolled = Object.keys(queues).map((q) => [
  `AzureWebJobs.quayside_poison_${q}.Disabled`,
  "true",
]);
const base64 = (value) => Buffer.from(value).toString("base64");
const rigWith = (encoding: string) =>
  useRig({
    queues,
    inProcess: true,
    proxied: encoding === "none",
    env: {
      PARTNER: "UseDevelopmentStorage=true",
      AzureFunctionsJobHost__extensions__queues__messageEncoding: encoding,
      ...Object.fromEntries(unpolled),
    },
  });

/** Writes to a Storage queue as any other program would, and returns the job that came of it. */
async function feed(rig: Rig, storageQueue: string, text: string, state = "done") {
  const queue = storageQueue.replace(/-poison$/, "");
  const { messageId } = await (await rig.storageQueue(storageQueue)).sendMessage(text);
  const isIt = ({ key }) => key.includes(messageId);
  if (state === "done")
    return rig.api.ended(queue, (await until(() => rig.journal().find(isIt))).id);
  if (storageQueue !== queue) await rig.api.sweep();
  return until(async () => (await rig.list(queue, state)).find(isIt), { interval: 1000 });
}

const payloadOf = (rig: Rig, { queue, id }) =>
  rig.api.get(`/manage/queues/${queue}/jobs/${id}/payload`);

/** What holds under either encoding. `encode` writes a message as that host expects it. */
function sharedBehaviour(rig: Rig, encode: (text: string) => string) {
  test.each(["12e4", "7e9999", "null", " ñ🚚<&> "])("keeps the text %j", async (text) => {
    expect((await feed(rig, "inbox", encode(text))).result).toMatchObject({ data: text, text });
  });

  test("keeps long integers, dates, and fields named like the host's metadata", async () => {
    const text = '{"id":9007199254740993,"InsertionTime":"2031-03-09T01:30:00.120+05:45"}';
    const { result } = await feed(rig, "inbox", encode(text));
    expect(result).toMatchObject({ text, idType: "bigint", contentType: "application/json" });
  });

  test("makes two jobs of two equal messages", async () => {
    const send = () => feed(rig, "inbox", encode('{"id":"same"}'));
    const [first, second] = await Promise.all([send(), send()]);
    expect(first.id).not.toBe(second.id);
  });

  test("takes binary data in base64, from another connection", async () => {
    const bytes = randomBytes(48 * 1024);
    const { result } = await feed(rig, "encoded", base64(bytes));
    expect(result).toMatchObject({ kind: "bytes", sha256: sha256(bytes) });
  });

  test.each([
    ['{"amount":"ten"}', /amount/],
    ["ten euros", /Not valid JSON/],
    ["", /empty/],
  ])("keeps %j, which fails the schema, as a dead letter", async (text, cause) => {
    const job = await feed(rig, "payments", encode(text), "dead");
    expect([job.reason, messages(job)]).toEqual(["invalid", [expect.stringMatching(cause)]]);
    expect((await payloadOf(rig, job)).text).toBe(text);
    expect(rig.events(job.id)).toEqual([]);
  });

  test.each([
    [base64('{"n":1}'), '{"n":1}'],
    ['{"n":2}', '{"n":2}'],
    [" 007 <&> ", " 007 <&> "],
  ])("rescues %j from the poison queue, ready for a redrive", async (message, text) => {
    const job = await feed(rig, "legacy-poison", message, "dead");
    expect(job.reason).toBe("poisoned");
    await rig.api.post("/manage/queues/legacy/redrive", { ids: [job.id] });
    expect((await rig.api.ended("legacy", job.id)).result.text).toBe(text);
    await until(async () => (await rig.depth("legacy-poison")) === 0);
  });
}

describe("a source under messageEncoding none", () => {
  const rig = rigWith("none");

  describe.concurrent("with storage well", () => {
    sharedBehaviour(rig, (text) => text);

    test.each([
      ["inbox", base64('{"n":1}'), '{"n":1}'],
      ["inbox", base64("[1]"), "[1]"],
      ["inbox", base64("hello!"), base64("hello!")],
      ["encoded", base64("hello!"), "hello!"],
      ["verbatim", base64('{"n":1}'), base64('{"n":1}')],
    ])("on %s reads %s as %s", async (queue, message, text) => {
      expect((await feed(rig, queue, message)).result.text).toBe(text);
    });

    test("keeps plain text as a dead letter where base64 is demanded", async () => {
      const job = await feed(rig, "encoded", '{"n":1}', "dead");
      expect([job.reason, messages(job)[0]]).toEqual(["invalid", expect.stringMatching(/base64/)]);
      expect((await payloadOf(rig, job)).text).toBe('{"n":1}');
    });
  });

  test("makes one job of a message that is delivered twice", async () => {
    await until(async () => (await rig.depth("verbatim")) === 0);
    const deletes: string[] = [];
    rig.proxy.rule = ({ operation, url }) => {
      if (operation !== "delete" || !url.includes("/verbatim/")) return "pass";
      return deletes.push(url) === 1 ? { status: 404, code: "MessageNotFound" } : "pass";
    };
    const job = await feed(rig, "verbatim", "again");
    const { pathname, searchParams } = new URL(await until(() => deletes[0]), "http://127.0.0.1");
    const source = await rig.storageQueue("verbatim");
    await source.updateMessage(pathname.split("/").at(-1), searchParams.get("popreceipt"));
    await until(async () => (await rig.depth("verbatim")) === 0);
    await rig.drained("verbatim");
    const jobs = await rig.list("verbatim", "done");
    expect(jobs.filter(({ result }) => result.text === "again")).toMatchObject([job]);
    expect(rig.events(job.id)).toHaveLength(1);
  });
});

describe("a source under messageEncoding base64", () => {
  const rig = rigWith("base64");

  describe.concurrent("with storage well", () => {
    sharedBehaviour(rig, base64);

    test.each(["inbox", "encoded"])("on %s decodes nothing twice", async (queue) => {
      const inner = base64('{"n":1}');
      expect((await feed(rig, queue, base64(inner))).result.text).toBe(inner);
    });

    test("keeps plain text, which the host poisons, with the reason", async () => {
      await (await rig.storageQueue("verbatim")).sendMessage('{"n":1}');
      // Another test's sweep may take the message from the poison queue before this one sees it.
      const rescued = async () => {
        if ((await rig.depth("verbatim-poison")) > 0) await rig.api.sweep();
        return (await rig.list("verbatim", "dead"))[0];
      };
      const job = await until(rescued, { interval: 1000 });
      expect([job.reason, messages(job)[0]]).toEqual(["poisoned", expect.stringMatching(/base64/)]);
      expect((await payloadOf(rig, job)).text).toBe('{"n":1}');
    });
  });
});
