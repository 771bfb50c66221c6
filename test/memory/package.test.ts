import { spawnSync } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { build } from "esbuild";
import { expect, it, onTestFinished } from "vitest";
import { bundleForBrowser, describeInBrowser, launchBrowser } from "../support/browser.js";
import { examplesOf, runModule } from "./examples.js";

it("bundles for a browser, with nothing from Azure or Node", async () => {
  const { metafile } = await build({
    stdin: { contents: 'export * from "quayside/memory"', resolveDir: process.cwd() },
    bundle: true,
    platform: "browser",
    write: false,
    metafile: true,
  });
  const inputs = Object.keys(metafile.inputs);
  expect(inputs).toContain("dist/shared/engine/engine.js");
  expect(inputs.filter((path) => /azure|dist\/(functions|cli)\//.test(path))).toEqual([]);
});

it("infers message and result types", () => {
  const flags = "--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --types node";
  const { status, stdout } = spawnSync(
    process.execPath,
    ["node_modules/typescript/bin/tsc", ...flags.split(" "), "test/memory/typed-use.ts"],
    { encoding: "utf8" },
  );
  expect({ status, stdout }).toEqual({ status: 0, stdout: "" });
});

it("runs the examples of its page", async () => {
  const examples = examplesOf("memory.md");
  expect(examples).toHaveLength(2);
  for (const source of examples) expect((await runModule(source)).stderr).toBe("");
});

describeInBrowser("in a page", () => {
  it("runs a memory queue and a test app", async () => {
    const site = http.createServer((_, response) => response.end("<!doctype html>"));
    await once(site.listen(0, "127.0.0.1"), "listening");
    const browser = await launchBrowser();
    onTestFinished(() => browser.close().finally(() => site.close()));
    const page = await browser.newPage();
    const errors = [];
    page.on("pageerror", (error) => errors.push(error));
    await page.goto(`http://127.0.0.1:${site.address().port}`);
    await page.addScriptTag({
      content: await bundleForBrowser("shared/memory/index.ts", "quayside"),
    });

    const seen = await page.evaluate(async () => {
      const { createMemoryQueue, createTestApp, defineQueue } = window.quayside;
      const texts = [];
      const read = (blob, { attempt }) => (attempt === 1 ? Promise.reject(1) : blob.text());
      await createMemoryQueue(read, { attempts: 2, backoffSeconds: 0.01 })
        .on("processed", (text) => texts.push(text))
        .add(new Blob(["注文"]))
        .nextStop();

      const queue = defineQueue({
        name: "pages",
        async handler(job) {
          const page = await job.step("fetch", async () => (await fetch("/")).text());
          if (job.attempt < 15) throw new Error("not yet");
          return [page, job.bytes.length];
        },
      });
      const app = createTestApp({
        queues: [queue],
        schedules: [{ name: "yearly", cron: "0 0 1 1 *", timeZone: "Europe/Oslo", queue }],
        now: "2031-03-01T00:00:00Z",
      });
      const { attempt, result } = await app.run(queue, new Uint8Array(100_000), { key: "k" });
      return { texts, attempt, result };
    });
    expect(seen).toEqual({ texts: ["注文"], attempt: 15, result: ["<!doctype html>", 100_000] });
    expect(errors).toEqual([]);
  });
});
