import { globSync } from "tinyglobby";
import { describe, expect, test } from "vitest";
import { appFiles } from "../../cli/init/files.js";
import { root } from "../support/host.js";
import { read } from "./bicep.js";
import { publishers } from "./funcignore.js";

test("Core Tools publishes files that the same rule hides from azd", () => {
  const files = [".env", ".env.local", "src/.env.local"];
  const tools = publishers(".env*");
  expect(files.filter(tools["Core Tools"])).toEqual([".env", "src/.env.local"]);
  expect(files.filter(tools.azd)).toEqual([]);
});

test("one more line lets Core Tools publish all of node_modules, for a local build", () => {
  const publishes = publishers(`${read(".funcignore")}!node_modules`)["Core Tools"];
  const files = ["node_modules/a/process.env.js", "node_modules/a/node_modules/b/index.js"];
  expect([...files, ".env", "src/.env"].filter(publishes)).toEqual(files);
});

describe.each(Object.entries(publishers(read(".funcignore"))))("%s", (_, publishes) => {
  test("publishes no secrets or local data, at any depth", () => {
    const files = [
      ...[".env", ".env.local", ".env.production.local", ".env_old", ".envrc", "prod.env"],
      ...["local.settings.json", "local.settings.json.bak", "local.settings.prod.json"],
      ...[".azure/dev/config.json", ".quayside/azurite/blob", "node_modules/zod/package.json"],
    ];
    const folders = ["", "src/", "src/a/b/", ".config/", "dist/src/"];
    expect(folders.flatMap((at) => files.map((file) => at + file)).filter(publishes)).toEqual([]);
  });

  test("leaves out what a running app has no use for", () => {
    const files = [
      ...[".git", ".gitignore", ".github/workflows/ci.yml", ".ci/bicep", ".vscode/tasks.json"],
      ...["azure.yaml", "infra/main.bicep", "docs/api.md", "test/a.ts", "dist/test/a.js"],
    ];
    expect(files.filter(publishes)).toEqual([]);
  });

  test("publishes sources whose names resemble a rule", () => {
    const files = ["src/env.ts", "src/environment.ts", "src/docs/a.ts", "testing/a.ts", ".npmrc"];
    expect(files.filter(publishes)).toEqual(files);
  });

  test("publishes all that this project is built from", () => {
    const sources = [
      "{cli,dashboard,functions,scripts,shared}/**",
      "{host,package*,tsconfig}.json",
    ];
    const files = globSync(sources, { cwd: root });
    expect(files).toContain("functions/app.ts");
    expect(files.filter(publishes)).toEqual(files);
  });

  test("publishes all that a new app is built from", async () => {
    const files = [...(await appFiles("shop")).keys()].filter(publishes);
    // Both tools leave out the ignore file by themselves.
    expect(files.filter((file) => file !== ".funcignore").sort()).toEqual([
      ...["README.md", "host.json", "package.json", "src/app.ts", "src/tasks.ts", "tsconfig.json"],
      expect.stringMatching(/^vendor\/quayside-.*\.tgz$/),
    ]);
  });
});
