import { ContainerClient } from "@azure/storage-blob";
import { QueueClient } from "@azure/storage-queue";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { startFaultProxy } from "../support/fault-proxy.js";
import { fixture } from "../support/host.js";
import { until } from "../support/wait.js";
import { endingWithTest, openHost, send } from "./helpers.js";
import { useAzurite } from "../support/use-azurite.js";

const azurite = useAzurite();

const base64 = (body) => Buffer.from(body).toString("base64");
let count = 0;

/** The fixture app on queues of its own. `queues` overrides host.json. */
async function start({ queues = {}, env = {}, storage = azurite.connectionString } = {}) {
  const prefix = `t${count++}`;
  const overrides = Object.entries({ maxPollingInterval: "00:00:00.3", ...queues }).map(
    ([key, value]) => [`AzureFunctionsJobHost__extensions__queues__${key}`, `${value}`],
  );
  const host = await openHost({
    app: fixture("host-triggers"),
    storage,
    env: { PREFIX: prefix, ...Object.fromEntries(overrides), ...env },
  });
  const queue = (name) => new QueueClient(azurite.connectionString, `${prefix}-${name}`);
  return {
    ...host,
    queue,
    async put(name, ...texts) {
      await queue(name).createIfNotExists();
      const sent = [];
      for (const text of texts) sent.push(await queue(name).sendMessage(text));
      return sent;
    },
    seen: (name) =>
      [...host.output().matchAll(/ seen (.*)\n/g)]
        .map((match) => JSON.parse(match[1]))
        .filter((entry) => entry.name === name),
    length: async (name) => (await queue(name).getProperties()).approximateMessagesCount,
    peek: async (name) =>
      (await queue(name).peekMessages({ numberOfMessages: 32 })).peekedMessageItems,
  };
}

const startForTest = endingWithTest(start);

describe("queue triggers with base64 messages", () => {
  let host: Awaited<ReturnType<typeof start>>;
  beforeAll(async () => {
    host = await start({ queues: { maxDequeueCount: 3, batchSize: 4, newBatchThreshold: 2 } });
  });
  afterAll(() => host?.stop());

  const poisoned = (text) =>
    until(async () => (await host.peek("fails-poison")).find((m) => m.messageText === text));
  const attempts = (message) =>
    host.seen("fails").flatMap((entry) => (entry.message === message ? entry.dequeueCount : []));

  test("text is parsed, its fields overwrite the metadata, and success deletes it", async () => {
    await host.put("text", base64('{"ID":"mine","big":12345678901234567890}'));
    expect(await until(() => host.seen("text")[0])).toMatchObject({
      message: { ID: "mine", big: 12345678901234567000 },
      id: "mine",
      dequeueCount: 1,
    });
    await until(async () => (await host.length("text")) === 0);
  });

  test("binary delivery is exact and leaves the metadata alone", async () => {
    const bodies = [Buffer.from('{"id":"mine"}'), Buffer.from([0, 255, 254])];
    const sent = await host.put("binary", ...bodies.map(base64));
    await until(() => host.seen("binary").length === 2);
    expect(Object.fromEntries(host.seen("binary").map(({ id, hex }) => [id, hex]))).toEqual({
      [sent[0].messageId]: bodies[0].toString("hex"),
      [sent[1].messageId]: bodies[1].toString("hex"),
    });
  });

  test.each(["throw", "circular", "crash"])("a %s is retried, then poisoned", async (how) => {
    const [sent] = await host.put("fails", base64(how));
    expect((await poisoned(base64(how))).messageId).not.toBe(sent.messageId);
    await until(async () => (await host.length("fails")) === 0 && attempts(how).length >= 3);
    expect(attempts(how)).toEqual([1, 2, 3]);
  });

  test("rejecting with undefined counts as success", async () => {
    await host.put("fails", base64("undefined"));
    await until(async () => (await host.length("fails")) === 0 && attempts("undefined").length);
    expect(attempts("undefined")).toEqual([1]);
  });

  test("text that is not base64 is poisoned unchanged, unhandled", async () => {
    await host.put("fails", '"plain"');
    await poisoned('"plain"');
    expect(attempts("plain")).toEqual([]);
  });

  test("a message that fails on a poison queue stays there, hidden", async () => {
    await host.put("stuck-poison", base64("x"));
    await until(() => host.output().includes("error [stuck-poison]"));
    expect(await host.length("stuck-poison")).toBe(1);
    expect(await host.peek("stuck-poison")).toEqual([]);
    expect(await host.queue("stuck-poison-poison").exists()).toBe(false);
  });

  test("a missing queue is not created", async () => {
    expect(await host.queue("slow").exists()).toBe(false);
  });

  test("an output binding fans out, and batches wait for the threshold", async () => {
    // The slow function is only a clock here: polls of the held queue would have come first.
    const settled = async () => {
      await host.put("slow", base64("x"));
      await until(async () => (await host.length("slow")) === 0);
      return host.seen("held").length;
    };
    const body = JSON.stringify(Array.from({ length: 12 }, (_, i) => i));
    expect((await send(`${host.url}/api/send/held`, { method: "POST", body })).status).toBe(202);

    const first = await settled();
    expect(first).toBeGreaterThan(2);
    expect(first).toBeLessThanOrEqual(6);
    await send(`${host.url}/api/release?count=${first - 3}`);
    expect(await settled()).toBe(first);
    await send(`${host.url}/api/release?count=1`);
    await until(() => host.seen("held").length === first + 4);
    await send(`${host.url}/api/release`);
    await until(async () => (await host.length("held")) === 0 && host.seen("held").length === 12);
  });
});

test("with messageEncoding none, text arrives as sent and a failure waits its delay", async () => {
  const queues = { messageEncoding: "none", visibilityTimeout: "01:00:00" };
  const host = await startForTest({ queues });
  await host.put("text", base64("abc"), "<é> & ", "");
  await until(() => host.seen("text").length === 3);
  expect(new Set(host.seen("text").map((entry) => entry.message))).toEqual(
    new Set(["YWJj", "<é> & ", ""]),
  );

  await host.put("fails", "x");
  await host.put("slow", "x");
  await until(() => host.seen("slow").length && host.seen("fails").length);
  await host.stop();
  expect(host.seen("fails")).toHaveLength(1);
  expect([await host.length("fails"), await host.peek("fails")]).toEqual([1, []]);
  expect(await host.length("slow"), "stopping lets a running function finish").toBe(0);
});

test("a message received past its dequeue limit is poisoned unhandled", async () => {
  const queue = new QueueClient(azurite.connectionString, `t${count}-text`);
  await queue.create();
  await queue.sendMessage(base64("x"));
  const [taken] = (await queue.receiveMessages()).receivedMessageItems;
  await queue.updateMessage(taken.messageId, taken.popReceipt, undefined, 0);

  const host = await startForTest({ queues: { maxDequeueCount: 1 } });
  await until(async () => (await host.length("text-poison")) === 1);
  expect(host.seen("text")).toEqual([]);
});

test("listeners ride out a storage that fails, resets or hangs, and stop on a 403", async () => {
  const proxy = await startFaultProxy(azurite);
  onTestFinished(proxy.stop);
  const host = await startForTest({ storage: proxy.connectionString });

  // A function that ends during the outage has its message deleted after it.
  await host.put("held", base64("x"));
  await until(() => host.seen("held").length === 1);
  for (const [index, fault] of ["503", "refuse", "hang"].entries()) {
    proxy.rule = () => fault;
    proxy.resetCounts();
    await send(`${host.url}/api/release`);
    await until(() => proxy.total() >= 6);
    await host.put("text", base64("x"));
    proxy.rule = () => "pass";
    await until(() => host.seen("text").length === index + 1);
    await until(async () => (await host.length("held")) + (await host.length("text")) === 0);
  }
  // That is said once every listener has had an answer, and some may still wait on a request that hangs.
  await until(() => /Storage is failing \(503[^]*Storage answers again/.test(host.output()));

  proxy.rule = () => ({ status: 403, code: "AuthorizationFailure" });
  await until(() => /^fatal .*Storage refused to read t\d+-[\w-]+: 403/m.test(host.output()));
});

describe("timers", () => {
  const timer = (id, more) => ({ env: { AzureFunctionsWebHost__hostid: id, ...more } });

  test("one instance listens, and another takes over when it stops", async () => {
    const options = timer("shared", { SCHEDULE: "* * * * * *" });
    const first = await startForTest(options);
    await until(() => first.seen("tick").length > 0);
    const second = await startForTest(options);
    const before = first.seen("tick").length;
    await until(() => first.seen("tick").length >= before + 2);
    expect(second.seen("tick")).toEqual([]);
    await first.stop();
    await until(() => second.seen("tick").length > 0);
  });

  test("missed runs become one, past due", async () => {
    const schedule = "0 0 0 1 1 *";
    const container = new ContainerClient(azurite.connectionString, "azure-webjobs-hosts");
    await container.createIfNotExists();
    const status = container.getBlockBlobClient("timers/late/Host.Functions.tick/status");
    const Next = "2020-01-01T00:00:00Z";
    await status.uploadData(Buffer.from(JSON.stringify({ Next, Expression: schedule })));

    const host = await startForTest(timer("late", { SCHEDULE: schedule }));
    await until(() => host.seen("tick").length > 0);
    await host.stop();
    expect(host.seen("tick")).toEqual([{ name: "tick", pastDue: true, retry: 0 }]);
    const saved = JSON.parse(`${await status.downloadToBuffer()}`);
    expect(Date.parse(saved.Next)).toBeGreaterThan(Date.parse(saved.Last));
  });

  test("runOnStartup fires at once, and a failure follows the retry policy", async () => {
    const env = { SCHEDULE: "0 0 0 29 2 *", ON_STARTUP: "true", TICK_FAILS: "1" };
    const host = await startForTest(timer("retried", env));
    await until(() => host.seen("tick").length >= 3);
    await host.stop();
    expect(host.seen("tick").map((entry) => entry.retry)).toEqual([0, 1, 2]);
  });
});
