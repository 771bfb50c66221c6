import { exec } from "node:child_process";
import { cp, rm } from "node:fs/promises";
import path from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { root } from "../support/host.js";
import { tempApp } from "./helpers.js";

test("the start script installs once, builds, and runs the dev command", async () => {
  // A project of the same shape whose only dependency is a folder, so no registry is asked.
  const cwd = tempApp({
    "package.json": JSON.stringify({
      type: "module",
      scripts: { build: "node build.js" },
      devDependencies: { tool: "file:tool" },
    }),
    "tool/package.json": '{ "name": "tool", "version": "1.0.0" }',
    "tool/index.js": 'module.exports = "console.log(process.argv.slice(2).join())";',
    "build.js": `
      import fs from "node:fs";
      import code from "tool";
      fs.mkdirSync("dist/cli", { recursive: true });
      fs.writeFileSync("dist/cli/main.js", code);`,
  });
  await rm(path.join(cwd, "node_modules"));
  await cp(path.join(root, "scripts"), path.join(cwd, "scripts"), { recursive: true });
  const outside = Object.entries(process.env).filter(([name]) => !/^npm_/i.test(name));
  const env = { ...Object.fromEntries(outside), npm_config_offline: "true" };
  const run = async (command) => (await promisify(exec)(command, { cwd, env })).stdout;
  await run("npm install --package-lock-only --no-audit");

  const first = await run("node scripts/start.js --port 0");
  expect(first).toContain("Installing");
  expect(first).toContain(`dev,--built,${cwd},--port,0`);
  expect(await run("node scripts/start.js")).not.toContain("Installing");
});
