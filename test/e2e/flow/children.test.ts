import { readFileSync } from "node:fs";
import path from "node:path";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { mostInWindow } from "../../support/downstream.js";
import { root } from "../../support/host.js";
import { until } from "../../support/wait.js";
import { latch, useCluster } from "./cluster.js";

/** With WHOLE_IMPORT=1 all 3,376 airports go in, which takes minutes. */
const WHOLE = Boolean(process.env.WHOLE_IMPORT);
const TIMEOUT = WHOLE ? 1_800_000 : 300_000;
const RATE = { limit: 100, perSeconds: 1 };

const cluster = useCluster(1, {
  queues: {
    imports: { children: "airports", leaseSeconds: 6 },
    // With `maxLength` the first run sends its children a slice at a time, so a kill can fall between two.
    airports: { rate: RATE, maxLength: 10_000, leaseSeconds: 6 },
  },
});

const file = path.join(root, "node_modules/vega-datasets/data/airports.csv");
const rows = parse(readFileSync(file), { columns: true, to: WHOLE ? undefined : 400 });
const isRefused = ({ state }) => state === "AK";

test(
  "a parent sends one summary of the rows that were refused, though its host is killed as it fans out and as it waits",
  async ({ annotate }) => {
    const { downstream } = cluster;
    const last = latch();
    downstream.on("airports", async ({ data }) => {
      if (data.iata === rows.at(-1).iata) await last.opened;
      return isRefused(data) ? 422 : 200;
    });
    const killHost = async () => {
      await cluster.kill(cluster.instances[0].pid);
      await cluster.add();
    };
    // Sweeping stands in for the minutes that would pass after a crash.
    const sweptUntil = (check) =>
      until(async () => (await check()) || void (await cluster.api.sweep()), {
        timeout: TIMEOUT,
        interval: 2000,
      });

    const { id } = (await cluster.api.post("/queues/imports/jobs", { file, rows: rows.length }))
      .body;
    const parent = () => cluster.api.job("imports", id);
    const firstChild = async () => {
      const [child] = (
        await cluster.api.get(`/manage/queues/imports/jobs/${id}/children?name=rows&limit=1`)
      ).body.jobs;
      return (await cluster.api.get(`/queues/airports/jobs/${child.id}`)).status === 200;
    };
    await until(firstChild, { interval: 5 });
    await killHost();
    await sweptUntil(
      async () =>
        (await parent()).waitingFor && downstream.calls("airports").length > rows.length / 2,
    );
    await killHost();
    last.open();
    const job = await sweptUntil(() => parent().then((found) => found.state === "done" && found));

    const refused = rows.filter(isRefused);
    expect(refused.length).toBeGreaterThan(10);
    expect(downstream.calls("imports").map(({ data }) => data)).toEqual([refused]);
    expect(job.children[0].counts).toMatchObject({
      done: rows.length - refused.length,
      dead: refused.length,
    });
    const calls = downstream.calls("airports");
    expect(new Set(calls.map(({ idempotencyKey }) => idempotencyKey)).size).toBe(rows.length);
    expect(
      mostInWindow(
        calls.map(({ at }) => at),
        1000,
      ),
    ).toBeLessThanOrEqual(RATE.limit);
    await annotate(
      JSON.stringify({
        rows: rows.length,
        refused: refused.length,
        calls: calls.length,
        parentInterruptions: job.errors.length,
      }),
    );
  },
  TIMEOUT,
);
