import path from "node:path";
import { beforeAll, expect, test } from "vitest";
import { apiAt } from "../support/api.js";
import { root } from "../support/host.js";
import { attempt } from "./helpers.js";
import { useAzurite } from "../support/use-azurite.js";

const azurite = useAzurite();
let keyed, open;

beforeAll(async () => {
  const start = (options) => azurite.startHost({ app: root, ...options });
  // Neither runs the jobs of `archive`.
  const env = { AzureWebJobs_quayside_run_archive_Disabled: "true" };
  [keyed, open] = await Promise.all([
    start({ env, args: ["--key", "host=secret"] }),
    start({ env }),
  ]);
});

const smoke = (host, args = "", key = "secret") =>
  attempt(root, `node ${path.join("dist", "cli", "main.js")} smoke --url ${host.url} ${args}`, {
    QUAYSIDE_KEY: key,
  });

const failures = ({ stdout }) => JSON.parse(stdout).checks.filter((check) => !check.ok);

test("a sound app passes, and is left with no scratch queue", async () => {
  const { code, output } = await smoke(keyed, "--queue orders");
  expect(code, output).toBe(0);
  expect(output.match(/^ok /gm)).toHaveLength(5);
  expect(output).not.toContain("secret");
  const { queues } = (await apiAt(open.url).get("/manage/queues")).body;
  expect(queues.map((queue) => queue.name)).not.toContainEqual(expect.stringMatching(/^smoke/));
});

test("an app that needs no key fails, as does a trigger that does not run", async () => {
  const result = await smoke(open, "--json --queue archive --timeout 1");
  expect(result.code).toBe(1);
  expect(failures(result).map((check) => check.detail)).toEqual([
    "/queues is open to anyone.",
    expect.stringContaining("is still queued"),
  ]);
});

test("a job that dies fails the test with its error", async () => {
  const order = { id: "1", items: [{ sku: "a", quantity: 1, cents: 1 }], card: "declined" };
  const result = await smoke(keyed, `--json --queue orders --data '${JSON.stringify(order)}'`);
  expect(failures(result)).toMatchObject([{ detail: expect.stringContaining("declined") }]);
});

test("a wrong key is named as the cause", async () => {
  const { code, output } = await smoke(keyed, "", "wrong");
  expect(code).toBe(3);
  expect(output).toContain("QUAYSIDE_KEY");
});
