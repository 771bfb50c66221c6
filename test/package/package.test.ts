/** The packed package, installed outside the checkout. Apps that are made with it are in test/release/. */
import { writeFile } from "node:fs/promises";
import path from "node:path";
import { publint } from "publint";
import { glob } from "tinyglobby";
import { describe, expect, test } from "vitest";
import { attempt } from "./helpers.js";
import { useInstalls } from "./installs.js";

const { installed } = useInstalls();

describe("the tarball", { timeout: 600_000 }, () => {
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
