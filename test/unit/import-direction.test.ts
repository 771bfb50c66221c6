import { readFileSync } from "node:fs";
import path from "node:path";
import { ESLint } from "eslint";
import { globSync } from "tinyglobby";
import typescript from "typescript";
import ts from "typescript-eslint";
import { expect, test } from "vitest";

const eslint = new ESLint({
  overrideConfig: ts.configs.disableTypeChecked,
  ruleFilter: ({ ruleId }) => ruleId.startsWith("no-restricted-"),
});

/** The lines that the linter refuses, of five that each import `path` in another way. */
async function refusedLines(filePath: string, path: string) {
  const lines = [
    `import "${path}";`,
    `export * from "${path}";`,
    `await import("${path}");`,
    `await import(\`${path}\`);`,
    `type T = import("${path}").T;`,
  ];
  const [{ messages }] = await eslint.lintText(lines.join("\n"), { filePath });
  return messages.map(({ line }) => line);
}

test.each([
  ["shared/base/a.ts", "../../functions/index.js"],
  ["shared/records/a.ts", "../../cli/main.js"],
  ["shared/http/a.ts", "../../dashboard/api.js"],
  ["shared/records/a.ts", "../storage/azure/index.js"],
  ["shared/model/a.ts", "@azure/functions"],
  ["shared/model/a.ts", "quayside"],
  ["shared/storage/a.ts", "../model/job.js"],
  ["shared/storage/a.ts", "./azure/index.js"],
  ["shared/storage/memory/a.ts", "@azure/data-tables"],
  ["shared/storage/azure/a.ts", "../../engine/engine.js"],
  ["shared/a.ts", "./base/text.js"],
  ["shared/base/a.ts", "../storage/store.js"],
  ["shared/records/a.ts", "../enqueue/submit.js"],
  ["shared/execution/pull/a.ts", "../../operations/manage.js"],
  ["shared/model/a.ts", "../migration/upgrade.js"],
  ["shared/migration/a.ts", "../enqueue/submit.js"],
  ["shared/app/a.ts", "../http/index.js"],
  ["shared/memory/a.ts", "../http/index.js"],
  ["functions/a.ts", "../cli/main.js"],
  ["functions/a.ts", "../dashboard/api.js"],
  ["cli/dev/a.ts", "../../functions/index.js"],
  ["dashboard/pages/a.tsx", "../../cli/main.js"],
  ["dashboard/a.ts", "../functions/index.js"],
  ["dashboard/a.ts", "../shared/storage/azure/index.js"],
])("%s may not import %s", async (file, path) => {
  expect(await refusedLines(file, path)).toEqual([1, 2, 3, 4, 5]);
});

test.each([
  ["functions/a.ts", "../shared/storage/azure/index.js"],
  ["dashboard/a.ts", "../shared/model/api.js"],
  ["shared/records/a.ts", "../storage/store.js"],
  ["shared/storage/azure/a.ts", "@azure/data-tables"],
  ["shared/storage/memory/a.ts", "../limits.js"],
])("%s may import %s", async (file, path) => {
  expect(await refusedLines(file, path)).toEqual([]);
});

test("no file of shared/ leads back to itself by its imports, types included", () => {
  const importsOf = (file: string) =>
    typescript
      .preProcessFile(readFileSync(file, "utf8"))
      .importedFiles.filter(({ fileName }) => fileName.startsWith("."))
      .map(({ fileName }) => path.posix.join(file, "..", fileName).replace(/\.js$/, ".ts"));
  const left = new Map(globSync("shared/**/*.ts").map((file) => [file, importsOf(file)]));
  expect(left.size).toBeGreaterThan(100);
  // A file that imports none of those left, or that none of them imports, is in no cycle.
  for (let size; size !== left.size;) {
    size = left.size;
    const imported = new Set([...left.values()].flat());
    for (const [file, imports] of left) {
      if (!imported.has(file) || !imports.some((other) => left.has(other))) left.delete(file);
    }
  }
  expect([...left.keys()]).toEqual([]);
});
