import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import { build } from "esbuild";
import { globSync } from "tinyglobby";
import { describe, expect, it, onTestFinished } from "vitest";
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
  expect(inputs).toContain("dist/browser/memory.js");
  expect(inputs.filter((path) => /azure|dist\/(?!browser)/.test(path))).toEqual([]);
});

it.each(["--strict --module nodenext", "--strict false --module commonjs --target es6"])(
  "accepts right uses of its types and refuses wrong ones, with %s",
  (settings) => {
    const flags = `--ignoreConfig --noEmit --skipLibCheck --types node ${settings}`;
    const { status, stdout } = spawnSync(
      process.execPath,
      ["node_modules/typescript/bin/tsc", ...flags.split(" "), "test/memory/typed-use.ts"],
      { encoding: "utf8" },
    );
    expect({ status, stdout }).toEqual({ status: 0, stdout: "" });
  },
);

it("publishes no NoInfer, which TypeScript lacks before 5.4", () => {
  const files = globSync("dist/types/**/*.d.ts");
  expect(files).toContain("dist/types/shared/model/definition.d.ts");
  expect(files.filter((file) => readFileSync(file, "utf8").includes("NoInfer<"))).toEqual([]);
});

it("runs the examples of its page", async () => {
  const examples = examplesOf("memory.md");
  expect(examples).toHaveLength(2);
  for (const source of examples) expect((await runModule(source)).stderr).toBe("");
});

it("runs without the globals that jsdom lacks, and with a fake nextTick", async () => {
  const { stdout, stderr } = await runModule(`
    for (const name of ["TextEncoder", "TextDecoder", "structuredClone", "setImmediate", "MessageChannel"])
      delete globalThis[name];
    const { createTestApp, defineQueue } = await import("quayside/memory");
    const morgue = defineQueue({ name: "morgue", handler: (job) => job.step("cut", () => job.data[0]) });
    const orders = defineQueue({ name: "orders", attempts: 1, deadLetterQueue: "morgue", handler: () => JSON.parse("") });
    const app = createTestApp({ queues: [orders, morgue] });
    const { nextTick } = process;
    process.nextTick = Object.assign(() => {}, { clock: {} });
    await orders.send("注文".repeat(50_000));
    await app.drain();
    process.nextTick = nextTick;
    console.log((await app.list(morgue, "done"))[0].result);`);
  expect({ stdout, stderr }).toEqual({ stdout: "注\n", stderr: "" });
});

describe("a memory queue in a process of its own", () => {
  const inNode = (script) =>
    runModule(`import { createMemoryQueue } from "quayside/memory"; ${script}`);

  it("lets the process exit when idle or stopped, but not before a retry", async () => {
    const { stdout, stderr } = await inNode(`
    const fail = () => { throw new Error("unheard"); };
    createMemoryQueue(fail, { autoStart: false, messages: [1] });
    const stopped = createMemoryQueue(fail, { attempts: 2, backoffSeconds: 3600, messages: [1] });
    stopped.on("retry", () => stopped.stop());
    createMemoryQueue(fail, { attempts: 2, backoffSeconds: 0.05, messages: [1] })
      .on("finished", () => console.log("finished"));`);
    expect(stdout).toBe("finished\n");
    expect(stderr).toContain("unheard");
  });

  it("goes on after a listener throws, and lets timers run meanwhile", async () => {
    const { stdout } = await inNode(`
    process.on("uncaughtException", (error) => console.log(error.message));
    let ticked = false;
    setTimeout(() => (ticked = true), 20);
    const queue = createMemoryQueue((n) => n).on("processed", (n) => {
      if (!ticked) queue.add(n + 1);
      if (n === 0) throw new Error("listener");
    });
    await queue.add(0).nextStop();
    console.log("stopped");`);
    expect(stdout).toBe("listener\nstopped\n");
  });

  it("keeps nothing of a message that has ended", { timeout: 600_000 }, async () => {
    const { stdout } = await inNode(`
    const v8 = process.getBuiltinModule("node:v8");
    for (const flag of ["--no-maglev", "--no-flush-bytecode"]) v8.setFlagsFromString(flag);
    const queue = createMemoryQueue((n) => { if (n % 4 === 0) throw new Error("no"); }, { workers: 8 });
    queue.on("error", () => {});
    async function heapAfter(count) {
      for (let n = 0; n < count; n++) queue.add(n);
      await queue.nextStop();
      // Compiled code is on the heap too, and comes and goes by up to 400 bytes a message.
      const code = v8.getHeapCodeStatistics();
      gc();
      return process.memoryUsage().heapUsed - code.code_and_metadata_size - code.bytecode_and_metadata_size;
    }
    const before = await heapAfter(3000);
    console.log(((await heapAfter(6000)) - before) / 6000);`);
    // A job's row alone takes over 500 bytes.
    expect(Number(stdout)).toBeLessThan(100);
  });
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
