import { readFileSync } from "node:fs";
import path from "node:path";
import { json } from "node:stream/consumers";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { runBuilt } from "../cli/run.js";
import { messages, useRig } from "../e2e/core/rig.js";
import { tempFolder } from "../support/folder.js";
import { fixture, root } from "../support/host.js";
import { listen } from "../support/listen.js";
import { until } from "../support/wait.js";

const rig = useRig({ app: fixture("bulk"), hosts: 0 });

const REFUSAL = "The insert was refused: a city is missing.";
const isBad = ({ city }) => city === "NA";

test("every good row of a file reaches a store that refuses whole inserts, across a kill", async () => {
  const airports = path.join(root, "node_modules/vega-datasets/data/airports.csv");
  const [header, ...lines] = readFileSync(airports, "utf8").trimEnd().split("\n");
  const csv = [header, ...lines.slice(-1200)].join("\n");
  const rows = parse(csv, { columns: true });
  expect(rows.filter(isBad)).toHaveLength(10);

  // Until the kill, the store answers only its first few inserts.
  const store = { table: new Map(), inserts: 0, isStuck: true };
  const STORE_URL = await listen(async (request, response) => {
    const batch = (await json(request)) as typeof rows;
    const isRefused = batch.some(isBad);
    if (!isRefused) for (const row of batch) store.table.set(row.iata, row);
    if (++store.inserts > 4 && store.isStuck) return;
    response.writeHead(isRefused ? 400 : 200).end(isRefused ? REFUSAL : "");
  });

  const host = await rig.addHost({ env: { STORE_URL } });
  const file = tempFolder().write("airports.csv", csv);
  const sent = await runBuilt(["send", "airports", file, "--key-field", "iata", "--url", host.url]);
  expect(sent.code, sent.err).toBe(0);
  await until(() => store.inserts > 6);
  await rig.kill(host);
  store.isStuck = false;
  await rig.addHost({ env: { STORE_URL } });
  await rig.drained("airports", { sweeping: true });

  const good = rows.filter((row) => !isBad(row));
  expect(store.table).toEqual(new Map(good.map((row) => [row.iata, row])));
  const dead = await rig.list("airports", "dead");
  expect(Object.fromEntries(dead.map((job) => [job.key, messages(job)]))).toEqual(
    Object.fromEntries(rows.filter(isBad).map(({ iata }) => [iata, [REFUSAL, REFUSAL]])),
  );
  const done = await rig.list("airports", "done");
  expect(done.map(({ attempt, errors }) => [attempt, errors])).toEqual(good.map(() => [1, []]));
  // The kill did find calls under way, and the rows did not go one by one.
  expect(done.some(({ history }) => /lease expired/.test(history[0]?.message))).toBe(true);
  expect(store.inserts).toBeLessThan(rows.length / 5);
});
