import { readdir, readFile, symlink } from "node:fs/promises";
import path from "node:path";
import { beforeEach, expect, test } from "vitest";
import { parse } from "yaml";
import { appName } from "../../cli/init/files.js";
import { tempFolder } from "../support/folder.js";
import { root } from "../support/host.js";
import { attempt, sh } from "./helpers.js";

let dir, write;
beforeEach(() => void ({ dir, write } = tempFolder()));

const init = (args: string, variables?) =>
  attempt(dir, `node "${path.join(root, "dist/cli/main.js")}" init ${args}`, variables);
const read = (...parts: string[]) => readFile(path.join(...parts), "utf8");

test("a clone writes an app beside a README that is already there", async () => {
  write("README.md", "mine");
  expect(await init(". --no-install")).toMatchObject({ code: 0 });

  expect(await read(dir, "README.md")).toBe("mine");
  for (const file of ["host.json", ".funcignore", "infra/main.bicep", "infra/settings.bicep"]) {
    expect(await read(dir, file)).toBe(await read(root, file));
  }
  const { name, dependencies } = JSON.parse(await read(dir, "package.json"));
  expect(parse(await read(dir, "azure.yaml")).name).toBe(name);
  const packed = await sh(dir, `tar -tzf ${dependencies.quayside.replace("file:", "")}`);
  expect(packed).toContain("package/dist/cli/main.js");
  expect(packed).not.toMatch(/local\.settings|tsbuildinfo/);
});

test.each(["package.json", "src/tasks.ts", "package-lock.json", "dist/mine.js", "infra"])(
  "nothing is written when %s is in the way",
  async (file) => {
    write(file, '{"mine":true}');
    const before = await readdir(dir, { recursive: true });

    const { code, output } = await init(".");
    expect(code).toBe(2);
    expect(output).toContain(file.split("/")[0]);
    expect(await readdir(dir, { recursive: true })).toEqual(before);
    expect(await read(dir, file)).toBe('{"mine":true}');
  },
);

test("a link to nowhere is not written through", async () => {
  await symlink("elsewhere.json", path.join(dir, "host.json"));
  expect(await init(".")).toMatchObject({ code: 2 });
  expect(await readdir(dir)).toEqual(["host.json"]);
});

test("a failed install leaves the app, and says how to finish", async () => {
  const variables = { npm_config_offline: "true", npm_config_cache: path.join(dir, "empty") };
  const { code, output } = await init("shop", variables);
  expect(code).toBe(1);
  expect(output).toContain("Run npm install in it");
  expect(await readdir(path.join(dir, "shop"))).toContain("package.json");
});

test.each([
  ["apps/My Shop (2)/", "my-shop-2"],
  ["_private.app", "private-app"],
  ["注文", "quayside-app"],
  ["quayside", "quayside-app"],
])("the folder %s gives the name %s", (folder, name) => expect(appName(folder)).toBe(name));
