import { appendFile, readFile } from "node:fs/promises";
import path from "node:path";
import { QueueClient } from "@azure/storage-queue";
import { expect, test } from "vitest";
import { Keys } from "../../cli/host/keys.js";
import { FAST_POLLING, newNamespace } from "../support/api.js";
import { until } from "../support/wait.js";
import { commandForTest, hostForTest, isAlive, send, tempApp } from "./helpers.js";
import { useAzurite } from "../support/use-azurite.js";

const azurite = useAzurite();

/** Its queue function runs until the file "release" appears. */
const APP = `
  import { appendFileSync, existsSync } from "node:fs";
  import { setTimeout } from "node:timers/promises";
  import { app } from "@azure/functions";

  const note = (event) => appendFileSync("events", event + "\\n");
  app.hook.appTerminate(() => note("terminate"));
  app.http("pid", { handler: () => ({ body: String(process.pid) }) });
  app.http("hang", { handler: () => new Promise(() => console.log("hanging")) });
  app.http("crash", { handler: () => process.exit(3) });
  app.storageQueue("work", {
    queueName: "%QUEUE%",
    connection: "",
    async handler(message) {
      note("start " + message);
      while (!existsSync("release")) await setTimeout(20);
      note("end " + message);
    },
  });`;

/** A host that is running the message "first". */
async function busyHost(start, options = {}) {
  const app = tempApp({ "app.js": APP, events: "" });
  const queue = new QueueClient(azurite.connectionString, newNamespace());
  await queue.create();
  const env = { ...FAST_POLLING, QUEUE: queue.name };
  const host = await start({ app, storage: azurite.connectionString, env, ...options });
  const events = async () => (await readFile(path.join(app, "events"), "utf8")).trim().split("\n");
  const put = (text) => queue.sendMessage(btoa(text));
  await put("first");
  await until(async () => (await events()).includes("start first"));
  return {
    ...host,
    events,
    put,
    printed: (text) => until(() => host.output().includes(text)),
    touch: (name) => appendFile(path.join(app, name), "\n"),
    length: async () => (await queue.getProperties()).approximateMessagesCount,
    visible: async () => (await queue.peekMessages()).peekedMessageItems,
    workerPid: async () => Number((await send(`${host.url}/api/pid`)).text),
  };
}

test("a reload ends the worker at once, and a stop only when its functions have ended", async () => {
  const host = await busyHost(commandForTest, { reload: true });
  const old = await host.workerPid();
  await host.touch("app.js");
  await host.printed("Reloaded.");
  await until(async () => !isAlive(old) && (await host.events()).length === 3);
  expect(await host.events()).toEqual(["start first", "terminate", "start first"]);

  process.kill(host.pid, "SIGTERM");
  await host.printed("Stopping");
  await host.touch("release");
  expect(await host.exited).toBe(0);
  expect((await host.events()).slice(3)).toEqual(["end first", "terminate"]);
  expect(await host.length()).toBe(0);
});

test("a second Ctrl-C ends the worker with no hook, fails its request and returns its message", async () => {
  const host = await busyHost(commandForTest);
  const request = send(`${host.url}/api/hang`);
  await host.printed("hanging");
  const pressing = setInterval(() => void host.stop(), 100);
  expect(await host.exited.finally(() => clearInterval(pressing))).toBe(0);
  expect((await request).status).toBe(500);
  expect(await host.events()).toEqual(["start first"]);
  expect(await host.visible()).toHaveLength(1);
});

test("a drain stops the triggers, waits for what runs, and tells the worker nothing", async () => {
  const host = await busyHost(hostForTest, { keys: new Keys({ _master: "m", host: "h" }) });
  const drain = async (key) =>
    (await send(`${host.url}/admin/host/drain?code=${key}`, { method: "POST" })).status;
  const pid = await host.workerPid();
  expect([await drain("h"), await drain("m")]).toEqual([401, 202]);
  expect(await host.workerPid()).toBe(pid);
  expect(host.output()).not.toContain("Drained.");

  await host.touch("release");
  await host.printed("Drained.");
  await host.put("second");
  expect(await host.workerPid()).toBe(pid);
  await host.stop();
  expect(await host.events()).toEqual(["start first", "end first", "terminate"]);
  expect(await host.visible()).toMatchObject([{ messageText: btoa("second"), dequeueCount: 0 }]);
});

test("SIGINT is a crash with no hook; the third starts the app afresh, and no message is lost", async () => {
  const host = await busyHost(hostForTest);
  for (const crash of [1, 2, 3]) {
    await until(async () => (await host.events()).length === crash);
    expect(host.output()).not.toContain("keeps crashing");
    if (crash === 1 && process.platform !== "win32") {
      process.kill(await host.workerPid(), "SIGINT");
      await host.printed("The worker crashed (SIGINT)");
    } else expect((await send(`${host.url}/api/crash`)).status).toBe(500);
  }
  await host.printed("keeps crashing");
  expect(isAlive(await host.workerPid())).toBe(true);
  await host.touch("release");
  await until(async () => (await host.length()) === 0);
  expect((await host.events()).at(-1)).toBe("end first");
  expect(await host.events()).not.toContain("terminate");
});
