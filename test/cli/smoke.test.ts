import path from "node:path";
import { expect, test } from "vitest";
import { defineQueue, PermanentError } from "../../shared/memory/index.js";
import { root } from "../support/host.js";
import { servedApp } from "../support/served-app.js";
import { attempt } from "../package/helpers.js";

const orders = defineQueue({
  name: "orders",
  example: { card: "good" },
  handler({ data }) {
    if (data.card === "declined") throw new PermanentError("The card was declined.");
  },
});
const keyed = () => servedApp({ queues: [orders] }, { key: "secret" });

const smoke = (host, args = "", key = "secret") =>
  attempt(root, `node ${path.join("dist", "cli", "main.js")} smoke --url ${host.url} ${args}`, {
    QUAYSIDE_KEY: key,
  });

const failures = ({ stdout }) => JSON.parse(stdout).checks.filter((check) => !check.ok);

test("a sound app passes, and is left with no scratch queue", async () => {
  const app = await keyed();
  const { code, output } = await smoke(app, "--queue orders");
  expect(code, output).toBe(0);
  expect(output.match(/^ok /gm)).toHaveLength(5);
  expect(output).not.toContain("secret");
  const { queues } = (await app.api.get("/manage/queues")).body;
  expect(queues.map((queue) => queue.name)).not.toContainEqual(expect.stringMatching(/^smoke/));
});

test("an app that needs no key fails, as does a trigger that does not run", async () => {
  const open = await servedApp({ queues: [orders] }, { triggers: false });
  const result = await smoke(open, "--json --queue orders --timeout 1");
  expect(result.code).toBe(1);
  expect(failures(result).map((check) => check.detail)).toEqual([
    "/queues is open to anyone.",
    expect.stringContaining("is still queued"),
  ]);
});

test("a job that dies fails the test with its error", async () => {
  const result = await smoke(await keyed(), `--json --queue orders --data '{"card":"declined"}'`);
  expect(failures(result)).toMatchObject([{ detail: expect.stringContaining("declined") }]);
});

test("a wrong key is named as the cause", async () => {
  const { code, output } = await smoke(await keyed(), "", "wrong");
  expect(code).toBe(3);
  expect(output).toContain("QUAYSIDE_KEY");
});
