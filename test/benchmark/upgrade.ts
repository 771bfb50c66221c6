/** Today's code takes over storage that the real 0.2.0 has filled, while submits go on. */
import { systemClock } from "../../shared/base/clock.js";
import { chunks } from "../../shared/base/tasks.js";
import { createAzureStore } from "../../shared/storage/azure/index.js";
import { createMemoryStore } from "../../shared/storage/memory.js";
import { startInstance } from "../formats/instance.js";
import { loadRelease } from "../formats/releases.js";
import { startUnsavedAzurite } from "../support/azurite.js";
import { until } from "../support/wait.js";
import { figure } from "./report.js";
import { withRig } from "./rig.js";

const [ENDED, UNFINISHED] = [100_000, 10_000];
const LONG = { timeout: 1_200_000, interval: 250 };

/** It works in memory, which is far quicker. No wake-up is copied, as if a killed host had hidden them all. */
async function fill(AzureWebJobsStorage: string) {
  const code = loadRelease("0.2.0");
  const store = createMemoryStore(systemClock);
  const queues = [code.defineQueue({ name: "noop", handler() {} })];
  const old = startInstance(code, { queues }, { store, clock: systemClock });
  const send = (count) =>
    code.sendMany(old.engine, "noop", Array(count).fill({ data: { sentAt: 0 } }));
  await old.sweep();
  for (let left = ENDED; left > 0; left -= 1000) {
    await send(1000);
    for (let messages; (messages = await store.queue("quayside-noop").receive(32, 3600)).length;)
      await Promise.all(messages.map(old.triggers.get("quayside-noop")));
  }
  await send(UNFINISHED);
  old.kill();
  const { table } = createAzureStore({ namespace: "quayside", settings: { AzureWebJobsStorage } });
  for (const partition of store.table.partitions()) {
    const inserts = store.table.rows(partition).map((row) => ({ type: "insert", ...row }));
    for (const operations of chunks(inserts, 100)) await table.commit(partition, operations);
  }
}

// An Azurite that saves would stall for seconds each time that it wrote out so large a table.
export const upgrade = () =>
  withRig(async (rig) => {
    await fill(rig.connectionString);
    const startedAt = Date.now();
    const today = await rig.start("quayside", { timer: true });
    const runs = [];
    let [sent, slowestMs] = [0, 0];
    await until(async () => {
      const sentAt = Date.now();
      await today.single();
      [sent, slowestMs] = [sent + 1, Math.max(slowestMs, Date.now() - sentAt)];
      runs.push(...(await today.runs()).filter(([at]) => at === 0));
      return runs.length >= UNFINISHED;
    }, LONG);
    const seconds = runs.map(([, start]) => (start - startedAt) / 1000);
    figure("from the host's start to the first old job's, s", Math.min(...seconds), { most: 60 });
    figure("the same for the last, s", Math.max(...seconds));
    figure("the slowest submit meanwhile, ms", slowestMs);
    const all = ENDED + UNFINISHED + sent;
    await until(async () => (await today.api.counts("noop")).done === all, LONG);
  }, startUnsavedAzurite);
