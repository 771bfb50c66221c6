/** Quayside as its users get it. Each install is made once, outside the checkout, when first used. */
import { existsSync } from "node:fs";
import { cp, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { QueueClient } from "@azure/storage-queue";
import { publint } from "publint";
import { glob } from "tinyglobby";
import { describe, expect, onTestFinished, test } from "vitest";
import { attempt, copyWithout, serve, sh } from "../package/helpers.js";
import { lendDependencies, once, useInstalls } from "./installs.js";
import { openAccount } from "../support/account.js";
import { apiAt } from "../support/api.js";
import { fixture, root, startHost } from "../support/host.js";
import { useAzurite } from "../support/use-azurite.js";
import { until } from "../support/wait.js";

const azurite = useAzurite();
const { at, clone, installed } = useInstalls();

const newApp = once(async () => {
  await sh(await installed(), 'npx quayside init "../My Shop"');
  return at("My Shop");
});

/** Runs a folder as Azure would get it, with keys required, and passes the smoke test at it. */
async function expectToRunDeployed(dir: string, queue: string) {
  for (const absent of ["local.settings.json", ".quayside", "infra/main.bicep"]) {
    expect(existsSync(path.join(dir, absent)), absent).toBe(false);
  }
  const packages = await readdir(path.join(dir, "node_modules"));
  expect(packages.filter((name) => /^(azurite|typescript|esbuild|vitest)$/.test(name))).toEqual([]);

  const args = ["--key", "host=secret"];
  const host = await startHost({ app: dir, storage: azurite.connectionString, args });
  onTestFinished(() => host.stop());
  const variables = { QUAYSIDE_URL: host.url, QUAYSIDE_KEY: "secret" };
  expect(await sh(dir, "npm run smoke", variables)).toContain(`ok      the trigger of ${queue}`);
}

describe("the tarball", () => {
  test("holds only what users need, and passes publint", async () => {
    const pkgDir = path.join(await installed(), "node_modules/quayside");
    const files = await glob("**", { cwd: pkgDir, dot: true, ignore: ["node_modules"] });
    expect([...new Set(files.map((file) => file.split("/")[0]))].sort().join(" ")).toBe(
      ".funcignore CHANGELOG.md LICENSE README.md azure.yaml dist docs host.json infra package.json template",
    );
    expect(files.filter((file) => /stale|tsbuildinfo|local\.settings/.test(file))).toEqual([]);
    expect((await publint({ pkgDir, pack: false, level: "warning" })).messages).toEqual([]);
  });

  test("has entry points that load and then leave the process free to end", async () => {
    const dir = await installed();
    const source = `
      import { register } from "quayside";
      import { createClient } from "quayside/client";
      import { createMemoryQueue } from "quayside/memory";
      console.log(typeof register, typeof createClient, typeof createMemoryQueue);`;
    await writeFile(path.join(dir, "load.js"), source);
    expect((await attempt(dir, "node load.js")).output).toBe("function function function\n");
  });

  test("brings no Azurite, and dev says what to install", async () => {
    const command = "npx quayside dev node_modules/quayside --port 0 --no-build --no-watch";
    const { code, output } = await attempt(await installed(), command);
    expect(code).toBe(1);
    expect(output).toContain("npm install --save-dev azurite");
  });
});

describe("an app made by init", () => {
  test("has its own copy of Quayside, and passes its test", async () => {
    const dir = await newApp();
    const lock = JSON.parse(await readFile(path.join(dir, "package-lock.json"), "utf8"));
    expect(lock.name).toBe("my-shop");
    expect(lock.packages["node_modules/quayside"].resolved).toMatch(/^file:vendor\/quayside-/);
    expect(await sh(dir, "npm test")).toMatch(/pass 1\n/);
  });

  test("takes a real CSV to done, and recovers the rows that failed", async () => {
    const dir = await newApp();
    const csv = path.join(root, "node_modules/vega-datasets/data/gapminder-health-income.csv");
    const rows = (await readFile(csv, "utf8")).trim().split(/\r?\n/).slice(1);
    const unlucky = rows.filter((row) => row.includes(",south_asia")).length;
    expect(unlucky).toBeGreaterThan(0);

    const handler = path.join(dir, "src/tasks.ts");
    const sound = await readFile(handler, "utf8");
    const bug = 'if (job.data.region === "south_asia") throw new PermanentError("No tax table.");';
    await writeFile(handler, sound.replace("return { fields }", `${bug}\nreturn { fields }`));
    onTestFinished(() => writeFile(handler, sound));
    const app = await serve(dir, "exec npm start -- --port 0");
    const quayside = (args: string) =>
      attempt(dir, `npx quayside ${args}`, { QUAYSIDE_URL: app.url });
    const counts = () => apiAt(app.url).counts("tasks");

    expect(await quayside(`send tasks "${csv}" --key-field country --wait`)).toMatchObject({
      code: 1,
    });
    expect(await counts()).toMatchObject({ done: rows.length - unlucky, dead: unlucky });
    const { jobs } = JSON.parse((await quayside("dead tasks --json")).stdout);
    expect(jobs.map((job) => job.errors[0].message)).toEqual(
      Array(unlucky).fill(expect.stringContaining("No tax table.")),
    );
    expect(jobs.map((job) => job.key)).toContain("Nepal");

    await writeFile(handler, sound);
    await until(() => app.output().includes("Reloaded."), { timeout: 300_000 });
    expect(await quayside("redrive tasks")).toMatchObject({ code: 0 });
    await until(async () => (await counts()).done === rows.length);
    expect(await counts()).toMatchObject({ queued: 0, running: 0, dead: 0 });

    // The signal reaches npm and its shell, but not the host.
    process.kill(app.pid, "SIGTERM");
    await until(() => app.output().includes("Stopped."));
  });

  test("runs after the steps of Azure's remote build", async () => {
    const dir = at("shop-deployed");
    await copyWithout(await newApp(), dir, ".funcignore", "dist");
    // No later test needs the app, so this one takes over the packages that came from the registry.
    // Quayside itself must come from the deployed files.
    await rename(path.join(await newApp(), "node_modules"), path.join(dir, "node_modules"));
    await rm(path.join(dir, "node_modules/quayside"), { recursive: true });
    await sh(dir, "npm install && npm run build && npm run build:azure");
    await expectToRunDeployed(dir, "tasks");
  });
});

test("this project runs from its deployable files, with production dependencies only", async () => {
  const dir = at("deployed");
  await copyWithout(await clone("deploying"), dir, ".funcignore");
  await lendDependencies(dir);
  await sh(dir, "npm run build");
  await rm(path.join(dir, "node_modules"));
  await sh(dir, "npm ci --omit=dev");
  await expectToRunDeployed(dir, "archive");
});

test("installed from git into an existing app, it leaves the app's own functions working", async () => {
  const repository = await clone("repository");
  // npm installs every development dependency before it builds. These large ones serve only tests.
  const unused =
    /azurite|vega|playwright|vitest|eslint|prettier|axe|selfsigned|cloudevents|publint|tsx|^@(action-validator|kusto|octokit|opentelemetry|readme)\//;
  const manifest = JSON.parse(await readFile(path.join(repository, "package.json"), "utf8"));
  for (const name in manifest.devDependencies) {
    if (unused.test(name)) delete manifest.devDependencies[name];
  }
  await writeFile(path.join(repository, "package.json"), JSON.stringify(manifest));
  const identity = "-c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false";
  await sh(repository, `git init -q && git add . && git ${identity} commit -qm Start --no-verify`);
  const dir = at("existing");
  await cp(fixture("existing-app"), dir, { recursive: true });
  await sh(dir, `npm install "git+${pathToFileURL(repository)}"`);
  expect(await glob("**/@azure/functions/package.json", { cwd: dir })).toHaveLength(1);

  // As left by a plain trigger that Quayside takes over from.
  const storage = openAccount();
  onTestFinished(() => storage.close());
  const waiting = new QueueClient(storage.connectionString, "invoices");
  await waiting.create();
  await waiting.sendMessage(btoa('{"total":7}'));

  const dev = `npx quayside dev --port 0 --no-watch --storage "${storage.connectionString}"`;
  const { url } = await serve(dir, dev);
  const api = apiAt(url);

  expect((await api.get("/queues/bakery")).text).toBe("the line at bakery");
  await api.post("/email", { to: "zoë" });
  await expect
    .poll(async () => (await api.get("/health")).body, { timeout: 60_000 })
    .toEqual({ received: [{ to: "zoë" }] });

  await api.post("/checkout", { total: 8 });
  await api.post("/queues/invoices/jobs", { total: 9 });
  await until(async () => (await api.counts("invoices")).done === 3);
  const { jobs } = (await api.get("/manage/queues/invoices/jobs?state=done")).body;
  expect(jobs.map((job) => job.result.total).sort()).toEqual([7, 8, 9]);
});
