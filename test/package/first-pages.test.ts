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

test.concurrent("the README's order is charged once, and shipped or refunded once", async () => {
  const outcomes = await runQueue(
    "../README.md",
    "orders",
    `let calls, fails, whileShipping;
    // A service acts once for each key, and may then lose its reply.
    const service = (name) => async (_, key) => {
      calls.set(name + key, name);
      if (name === "ship") await whileShipping?.();
      if (fails[name]-- > 0) throw new Error("No answer.");
    };
    const [charge, refund, ship, recall] = ["charge", "refund", "ship", "recall"].map(service);`,
    `async function order(act, failures = {}) {
      [calls, fails] = [new Map(), failures];
      const { id } = await orders.send("A");
      await app.advance(60);
      await act(id);
      const { state } = await app.wait(orders, id);
      return [...calls.values(), state].join(" ");
    }
    const answer = (approved) => (id) => orders.sendEvent(id, "approval", { approved });
    const outcomes = {
      approved: await order(answer(true), { charge: 1, ship: 1 }),
      refused: await order(answer(false)),
      unanswered: await order(() => {}),
      cancelled: await order((id) => orders.cancel(id)),
      refundDies: await order(answer(false), { refund: 15 }),
      cancelledLate: await order((id) => {
        whileShipping = () => orders.cancel(id);
        return answer(true)(id);
      }),
    };
    console.log(JSON.stringify(outcomes));`,
  );
  expect(outcomes).toEqual({
    approved: "charge ship done",
    refused: "charge refund done",
    unanswered: "charge refund done",
    cancelled: "charge refund cancelled",
    refundDies: "charge refund dead",
    cancelledLate: "charge ship recall refund cancelled",
  });
});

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
