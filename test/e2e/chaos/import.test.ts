import { readFileSync } from "node:fs";
import path from "node:path";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { chunks } from "../../../shared/base/tasks.js";
import { root } from "../../support/host.js";
import { until, untilServed } from "../../support/wait.js";
import { useRig } from "../core/rig.js";

/** With WHOLE_IMPORT=1 all 42,049 rows go in, which takes minutes. */
const WHOLE = Boolean(process.env.WHOLE_IMPORT);
const TIMEOUT = WHOLE ? 3_600_000 : 300_000;

const rig = useRig({ hosts: 2, queues: { zipcodes: { leaseSeconds: WHOLE ? 30 : 10 } } });

const file = path.join(root, "node_modules/vega-datasets/data/zipcodes.csv");
const rows = parse(readFileSync(file), { columns: true, to: WHOLE ? undefined : 1200 });

/** Sends a batch until it is accepted, and returns its jobs. */
async function send(batch) {
  const items = batch.map((data) => ({ data, key: data.zip_code }));
  const post = () => rig.api.post("/queues/zipcodes/batch", items);
  const reply = await untilServed(post, { timeout: TIMEOUT });
  expect(reply.status).toBe(202);
  return reply.body.jobs;
}

test(
  "a CSV import outlives a killed host, and sending it again runs nothing",
  async ({ annotate }) => {
    expect(rows).toHaveLength(WHOLE ? 42_049 : 1200);
    const batches = chunks(rows, WHOLE ? 1000 : 300);
    const startedAt = Date.now();
    const ids = [];
    for (const [n, batch] of batches.entries()) {
      const sending = send(batch);
      if (n === batches.length >> 1) {
        // The first host to end a job from now on is killed, in the middle of its packs.
        const seen = rig.hosts.map((host) => host.output().length);
        const busy = () => rig.hosts.find((host, i) => host.output().includes(" done ", seen[i]));
        const victim = await until(busy, { timeout: TIMEOUT, interval: 5 });
        await rig.kill(victim);
        await rig.addHost();
      }
      ids.push(...(await sending).map(({ id }) => id));
    }
    const acceptedAt = Date.now();
    // Azurite reads the whole table for every range, so the wait watches the handlers instead.
    const noted = (event: string) => rig.journal().filter((entry) => entry.event === event);
    const allHandled = async () =>
      new Set(noted("end").map(({ id }) => id)).size === rows.length ||
      void (await rig.api.sweep());
    await until(allHandled, { timeout: TIMEOUT, interval: WHOLE ? 20_000 : 3000 });
    const counts = await rig.drained("zipcodes", { sweeping: true, timeout: TIMEOUT });
    expect(counts).toMatchObject({ queued: 0, running: 0, dead: 0, cancelled: 0 });
    const doneAt = Date.now();

    expect(new Set(noted("end").map(({ id }) => id))).toEqual(new Set(ids));
    const runs = noted("start");
    expect(new Set(runs.map(({ id, attempt }) => `${id} ${attempt}`)).size).toBe(runs.length);
    for (let n = 0; n < rows.length; n += 100) {
      const { body: job } = await untilServed(() => rig.api.get(`/queues/zipcodes/jobs/${ids[n]}`));
      expect([job.state, job.result.data]).toEqual(["done", rows[n]]);
    }

    const repeatedAt = Date.now();
    const repeats = [];
    for (const batch of batches) repeats.push(...(await send(batch)));
    expect(repeats).toEqual(ids.map((id) => ({ id, duplicate: true, state: "done" })));
    await rig.drained("zipcodes", { timeout: TIMEOUT });
    expect(noted("start")).toHaveLength(runs.length);

    await annotate(
      `${rows.length} rows accepted in ${acceptedAt - startedAt} ms and done in ${doneAt - startedAt} ms, ` +
        `with ${runs.length} runs; sent again in ${Date.now() - repeatedAt} ms`,
    );
  },
  TIMEOUT,
);
