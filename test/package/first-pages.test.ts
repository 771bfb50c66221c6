/** The code on the pages that a new user reads first, run against the built package. */
import path from "node:path";
import { expect, test } from "vitest";
import { appFiles } from "../../cli/init/files.js";
import { examplesOf, runModule } from "../memory/examples.js";
import { tempFolder } from "../support/folder.js";
import { root } from "../support/host.js";
import { sh } from "./helpers.js";

test("the tutorial's files compile in a new app, and its test passes", async () => {
  const { dir, link, write } = tempFolder();

  // Links to this project's packages stand in for the tarball and its installation.
  for (const [file, read] of await appFiles("shop")) {
    if (!file.startsWith("vendor/")) write(file, await read());
  }
  link("node_modules/quayside", root);
  for (const name of [".bin", "@types", "zod"]) {
    link(`node_modules/${name}`, path.join(root, "node_modules", name));
  }
  for (const source of examplesOf("tutorial.md", "ts"))
    write(/^\/\/ (\S+\.ts)/.exec(source)[1], source);

  const output = await sh(dir, "npm test");
  expect(output).toContain("an order outlasts an outage at the bank");
  expect(output).toMatch(/ pass 2$/m);
  expect(output.match(/Reserved the stock for A-1/g)).toHaveLength(1);
});

/** Runs a page's queue in a test app, between two scripts, and gives what they print as JSON. */
async function runQueue(page, name, before, after) {
  const source = examplesOf(page, "ts").find((code) => code.includes(`name: "${name}"`));
  const inMemory = source.replace(
    'import { defineQueue, register } from "quayside";',
    `import { createTestApp, defineQueue } from "quayside/memory";
    let app;
    const register = (options) => (app = createTestApp(options));`,
  );
  return JSON.parse((await runModule(`${before}\n${inMemory}\n${after}`)).stdout);
}

test.concurrent.for(["../README.md", "coming-from.md"])(
  "the order in %s is charged once, and then shipped or refunded",
  async (page) => {
    const calls = await runQueue(
      page,
      "orders",
      `const calls = [];
      const charge = (order) => (calls.push("charge " + order), "payment for " + order);
      const refund = (payment) => calls.push("refund " + payment);
      function ship(order) {
        if (calls.push("ship " + order) === 2) throw new Error("The carrier is down.");
      }`,
      `const { id } = await orders.send("A");
      await orders.sendEvent(id, "approval");
      await app.wait(orders, id);
      await app.run(orders, "B");
      console.log(JSON.stringify(calls));`,
    );
    expect(calls).toEqual(["charge A", "ship A", "ship A", "charge B", "refund payment for B"]);
  },
);

test.concurrent("the email that replaces BullMQ's is sent after a minute", async () => {
  const sent = await runQueue(
    "coming-from.md",
    "emails",
    "const user = { id: 7 }, sent = [], sendEmail = (to) => sent.push(to);",
    `await app.advance(59);
    const early = [...sent];
    await app.advance(5);
    console.log(JSON.stringify({ early, later: sent }));`,
  );
  expect(sent).toEqual({ early: [], later: [{ id: 7 }] });
});
