import { readFile, writeFile } from "node:fs/promises";
import path from "node:path";
import { QueueClient } from "@azure/storage-queue";
import { describe, expect, test } from "vitest";
import { AzuritePortBusy, FREE_PORTS } from "../../cli/dev/azurite.js";
import { banner } from "../../cli/dev/banner.js";
import { plain } from "../../cli/dev/terminal.js";
import { Keys } from "../../cli/host/keys.js";
import { startAzurite } from "../support/azurite.js";
import { startHost } from "../support/host.js";
import { listen } from "../support/listen.js";
import { until } from "../support/wait.js";
import {
  commandForTest,
  hostForTest,
  isAlive,
  NO_STORAGE,
  openHost,
  send,
  tempApp,
} from "./helpers.js";

const source = (code) => `import { app } from "@azure/functions";\n${code}\n`;
const says = (word) => source(`app.http("say", { handler: () => ({ body: "${word}" }) });`);

const busyPort = async () => Number(new URL(await listen()).port);

describe("start-up stops with a message that names the cause", () => {
  test.each([
    [/could not be loaded.\nError: no good\n +at .*app.js:1:7$/, 'throw new Error("no good");'],
    [/app\.js:2\nlet = = 1;[^]*SyntaxError/, "\nlet = = 1;"],
    [/Its process ended with exit code 4/, "process.exit(4);"],
    [/registers no function/, ""],
  ])("%s", async (message, code) => {
    const app = tempApp({ "app.js": code });
    await expect(openHost({ app })).rejects.toThrow(message);
  });

  test("a missing entry file", async () => {
    await expect(openHost({ app: tempApp() })).rejects.toThrow('No file matches "app.js"');
  });

  test("a busy port", async () => {
    const port = await busyPort();
    await expect(openHost({ app: tempApp(), port })).rejects.toThrow(
      `Port ${port} is in use by another program. Choose another with --port.`,
    );
  });

  test("a malformed connection string, which is not printed", async () => {
    const error = await startHost({ app: tempApp(), storage: "Key=secret" }).catch((e) => e);
    expect(error.message).toContain("code 1:\n--storage is not");
    expect(error.message).not.toContain("secret");
  });
});

test("main may be a pattern, of CommonJS files too", async () => {
  const file = (name) =>
    `require("@azure/functions").app.http("${name}", { handler: () => ({}) });`;
  const app = tempApp({
    "package.json": '{ "main": "src/{a.js,more/*.js}" }',
    "src/a.js": file("a"),
    "src/more/b.js": file("b"),
  });
  const { functions } = (await hostForTest({ app })).app;
  expect(functions.map(({ name }) => name)).toEqual(["a", "b"]);
});

test("the banner lists an OpenAPI document's routes, its dashboard and its example", async () => {
  const document = {
    paths: {
      "/queues/{queue}/jobs": { post: { tags: ["Producers"] }, parameters: [] },
      "/ui": { get: { tags: ["Open"] } },
    },
    "x-quayside-example": { path: "/api/queues/q/jobs", body: { name: "O'Neil" } },
  };
  const app = tempApp({
    "app.js": source(`
      const handler = () => ({ jsonBody: ${JSON.stringify(document)} });
      app.http("open", { route: "{page:regex(^(health|openapi\\\\.json)$)}", handler });
      app.http("producers", { route: "queues/{*rest}", authLevel: "function", handler });`),
  });
  const host = await hostForTest({ app });
  const text = plain(await banner({ ...host, keys: new Keys({ producers: "k" }), storage: "" }));
  expect(text).toContain("Producers\n  POST  /api/queues/{queue}/jobs\n");
  expect(text).toContain(`Dashboard  ${host.url}/api/ui\n`);
  expect(text).toContain(`curl ${host.url}/api/queues/q/jobs -H`);
  expect(text).toContain(`-H 'x-functions-key: k' -d '{"name":"O'\\''Neil"}'`);
});

test("a change rebuilds and reloads; a broken one leaves the previous version", async () => {
  const manifest = { type: "module", main: "dist/app.js", scripts: { build: "node build.js" } };
  const app = tempApp({
    "package.json": JSON.stringify(manifest),
    "build.js": `
      import fs from "node:fs";
      const text = fs.readFileSync("src/app.js", "utf8");
      if (text.includes("typo")) throw "src/app.js has a typo";
      fs.mkdirSync("dist", { recursive: true });
      fs.writeFileSync("dist/app.js", text);`,
    "src/app.js": says("one"),
  });
  const host = await commandForTest({ app, storage: NO_STORAGE, reload: true });
  const said = async () => (await send(`${host.url}/api/say`)).text;
  const edit = (text) => writeFile(path.join(app, "src/app.js"), text);
  expect(await said()).toBe("one");

  await edit(says("typo"));
  await until(() => /The build failed[^]*has a typo[^]*still running/.test(host.output()));
  await edit('throw new Error("bad entry");');
  await until(() => /bad entry[^]*still running/.test(host.output()));
  expect(await said()).toBe("one");

  await edit(says("two"));
  await until(async () => (await said()) === "two");
  expect(host.output()).not.toMatch(/dist.app\.js changed/);
});

describe("the Azurite of quayside dev", () => {
  test("keeps the last write through every way of ending", async () => {
    const app = tempApp({
      "app.js": source(
        `app.http("storage", { handler: () => ({ body: process.env.AzureWebJobsStorage }) });`,
      ),
    });
    const dataDir = path.join(app, ".quayside");
    let written = 0;
    async function checkAndWrite(storage: string) {
      const queue = new QueueClient(storage, "kept");
      await queue.createIfNotExists();
      expect((await queue.getProperties()).approximateMessagesCount).toBe(written++);
      return (await queue.sendMessage("x")).messageId;
    }
    for (const signals of [["SIGINT"], ["SIGINT", "SIGINT", "SIGTERM"], ["SIGKILL"], ["SIGHUP"]]) {
      const host = await commandForTest({ app });
      if (written === 0)
        await expect(startAzurite({ dataDir })).rejects.toThrow(
          "is in use by another running instance",
        );
      await checkAndWrite((await send(`${host.url}/api/storage`)).text);
      for (const signal of signals) process.kill(host.pid, signal);
      expect(await host.exited).toBe(signals[0] === "SIGKILL" ? null : 0);
    }
    expect(await readFile(path.join(dataDir, ".gitignore"), "utf8")).toBe("*\n");

    // Last, Azurite is signalled itself.
    const azurite = await startAzurite({ dataDir });
    const id = await checkAndWrite(azurite.connectionString);
    for (const signal of ["SIGHUP", "SIGTERM", "SIGINT"]) process.kill(azurite.pid, signal);
    await azurite.stop();
    expect(isAlive(azurite.pid)).toBe(false);
    expect(await readFile(path.join(dataDir, "__azurite_db_queue__.json"), "utf8")).toContain(id);
  });

  test("never takes a busy port for its own", async () => {
    const ports = { ...FREE_PORTS, table: await busyPort() };
    await expect(startAzurite({ ports })).rejects.toThrow(AzuritePortBusy);
  });
});
