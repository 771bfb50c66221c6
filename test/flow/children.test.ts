import { readFileSync } from "node:fs";
import path from "node:path";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { root } from "../support/host.js";
import { Cluster, latch, mostInWindow, timesOf } from "./cluster.js";

/** With WHOLE_IMPORT=1 all 3,376 airports go in. */
const WHOLE = Boolean(process.env.WHOLE_IMPORT);
const RATE = { limit: 100, perSeconds: 1 };

/** Gives each row to a child, and then reports the rows that were refused. */
async function fanOut(job) {
  const items = rows.map((data) => ({ data }));
  const outcomes = await job.runMany("rows", "airports", items);
  const refused = rows.filter((_, i) => outcomes[i].state !== "done");
  await job.step("summary", () => cluster.call({ ...job, data: refused }));
}

const cluster = new Cluster(1, {
  queues: {
    imports: { handler: fanOut, leaseSeconds: 6 },
    // With `maxLength` the first run sends its children a slice at a time, so a kill can fall between two.
    airports: { rate: RATE, maxLength: 10_000, leaseSeconds: 6 },
  },
});

const file = path.join(root, "node_modules/vega-datasets/data/airports.csv");
const rows = parse(readFileSync(file), { columns: true, to: WHOLE ? undefined : 400 });
const isRefused = ({ state }) => state === "AK";

test("a parent sends one summary of the rows that were refused, though its host is killed as it fans out and as it waits", async () => {
  const last = latch();
  cluster.on("airports", async ({ data }) => {
    if (data.iata === rows.at(-1).iata) await last.opened;
    return isRefused(data) ? 422 : 200;
  });
  const sweptUntil = (check) =>
    cluster.until(async () => (await check()) || void (await cluster.api.sweep()));

  const id = await cluster.submit("imports", {});
  const parent = () => cluster.api.job("imports", id);
  const firstChild = async () => {
    const { body } = await cluster.api.get(
      `/manage/queues/imports/jobs/${id}/children?name=rows&limit=1`,
    );
    const child = body.jobs?.[0];
    return child && (await cluster.api.get(`/queues/airports/jobs/${child.id}`)).status === 200;
  };
  await cluster.until(firstChild, { interval: 5 });
  await cluster.kill(0);
  await sweptUntil(
    async () => (await parent()).waitingFor && cluster.calls("airports").length > rows.length / 2,
  );
  await cluster.kill(0);
  last.open();
  const job = await sweptUntil(() => parent().then((found) => found.state === "done" && found));

  const refused = rows.filter(isRefused);
  expect(refused.length).toBeGreaterThan(10);
  expect(cluster.calls("imports").map(({ data }) => data)).toEqual([refused]);
  expect(job.children[0].counts).toMatchObject({
    done: rows.length - refused.length,
    dead: refused.length,
  });
  const calls = cluster.calls("airports");
  expect(new Set(calls.map(({ idempotencyKey }) => idempotencyKey)).size).toBe(rows.length);
  expect(mostInWindow(timesOf(calls), 1000)).toBeLessThanOrEqual(RATE.limit);
});
