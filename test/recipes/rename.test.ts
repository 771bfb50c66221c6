/** The rename, over two deployments on one storage account, with the page's own commands. */
import path from "node:path";
import { expect, it } from "vitest";
import { openHost } from "../host/helpers.js";
import { examplesOf } from "../memory/examples.js";
import { sh } from "../package/helpers.js";
import { FAST_POLLING } from "../support/api.js";
import { useAzurite } from "../support/use-azurite.js";
import { until } from "../support/wait.js";
import { RECIPES, useRecipeApp } from "./page.js";
import { failing, serveServices } from "./serve.js";

const APP = `
import { register } from "quayside";
import { invoices } from "./invoices.js";
register({ queues: [invoices] });`;

const azurite = useAzurite();
const before = useRecipeApp({
  "src/app.js": APP,
  "src/invoices.ts": RECIPES["src/invoices.ts"].replace('name: "invoices"', 'name: "bills"'),
});
const after = useRecipeApp({ "src/app.js": APP });

/** Runs a line that starts with `quayside`. Rejects unless it exits with 0. */
function run(line: string, url: string) {
  const [name, ...args] = line.split(" ");
  const bin = path.join("node_modules/quayside", after.load("quayside/package.json").bin[name]);
  return sh(after.dir, `node ${bin} ${args.join(" ")}`, { QUAYSIDE_URL: url });
}

it("carries a renamed queue's jobs over, with their keys, steps and due times", async () => {
  const { issueInvoice, sendReceipt } = await serveServices({
    issueInvoice: (order) => (order === "bad" ? failing("Refused.")() : `invoice for ${order}`),
    sendReceipt: () => {},
  });
  const send = (api, queue, order, query = "") =>
    api.post(`/queues/${queue}/jobs?key=${order}${query}`, { order });
  const pay = (api, queue, id) => api.post(`/queues/${queue}/jobs/${id}/events/paid`, {});

  const old = await azurite.startHost({ app: before.dir, env: FAST_POLLING }, openHost);
  const done = (await send(old.api, "bills", "done")).body;
  const unpaid = (await send(old.api, "bills", "unpaid")).body;
  const bad = (await send(old.api, "bills", "bad")).body;
  const later = (await send(old.api, "bills", "later", "&delay=86400")).body;
  await pay(old.api, "bills", done.id);
  expect((await old.api.ended("bills", done.id)).state).toBe("done");
  expect((await old.api.ended("bills", bad.id)).state).toBe("dead");
  await until(async () => (await old.api.job("bills", unpaid.id)).waitingFor);
  await old.stop();

  const { api, url } = await azurite.startHost({ app: after.dir, env: FAST_POLLING }, openHost);
  expect((await send(api, "bills", "new")).status).toBe(404);
  const printed = [];
  for (const line of examplesOf("recipes.md", "sh")[0].trim().split("\n"))
    printed.push(await run(line, url));
  expect(printed).toEqual([
    expect.stringContaining("retired"),
    "Moved 3 jobs from bills to invoices. Also moved 1 done or cancelled job.\n",
    expect.stringContaining("invoices"),
  ]);
  expect(await api.counts("invoices")).toMatchObject({ queued: 2, dead: 1, done: 1 });

  const moved = async (order) => (await send(api, "invoices", order)).body;
  expect(await moved("later")).toMatchObject({ duplicate: true, runAt: later.runAt });
  expect(await moved("bad")).toMatchObject({ duplicate: true, state: "dead" });
  const { id, duplicate } = await moved("unpaid");
  expect(duplicate).toBe(true);
  expect(id).not.toBe(unpaid.id);
  await pay(api, "invoices", id);
  expect((await api.ended("invoices", id)).state).toBe("done");
  expect(issueInvoice.mock.calls.flat().sort()).toEqual(["bad", "done", "unpaid"]);
  expect(sendReceipt.mock.calls.map(([invoice]) => invoice)).toEqual([
    "invoice for done",
    "invoice for unpaid",
  ]);
  expect(await moved("done")).toMatchObject({ duplicate: true, state: "done" });
});
