/** What an idle subscription keeps Azure billing, and how late it gets a job. */
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "../../shared/client/index.js";
import { apiAt } from "../support/api.js";
import { startAzurite } from "../support/azurite.js";
import { startHost } from "../support/host.js";
import { until } from "../support/wait.js";
import { figure, percentile } from "./report.js";

/** A subscription is idle after 30 s, once the long poll that is then open has ended. */
const IDLE_AFTER_MS = 36_000;
const WATCHED_MS = 60_000;

/** A subscription gets one job while idle, so several are sent theirs across one pause of 15 s. */
const SUBSCRIPTIONS = 5;
const SPREAD_MS = 15_000;

async function watch(url: string, queue: string, options, sendAfterMs: number) {
  const api = apiAt(url);
  await api.put(`/manage/queues/${queue}`, { kind: "pull" });
  const requests: { from: number; to?: number }[] = [];
  const client = createClient({
    url,
    fetch(address, init) {
      const request: (typeof requests)[number] = { from: performance.now() };
      requests.push(request);
      return fetch(address, init).finally(() => (request.to = performance.now()));
    },
  });
  const starts: number[] = [];
  const subscription = client.subscribe(queue, () => void starts.push(performance.now()), options);
  async function pickUp() {
    const [count, sentAt] = [starts.length, performance.now()];
    await api.post(`/queues/${queue}/jobs`, {});
    await until(() => starts.length > count, { timeout: 60_000 });
    return starts[count]! - sentAt;
  }

  await sleep(IDLE_AFTER_MS);
  const start = performance.now();
  await sleep(WATCHED_MS);
  const end = performance.now();
  /** The percentage of the time that requests cover, if each lasts at least `leastMs`. */
  const percent = (leastMs: number) =>
    requests
      .map(
        ({ from, to = end }) => Math.min(end, Math.max(to, from + leastMs)) - Math.max(start, from),
      )
      .reduce((sum, ms) => sum + (100 * Math.max(0, ms)) / (end - start), 0);
  const [open, billed] = [percent(0), percent(1000)];

  await sleep(sendAfterMs);
  const idleMs = await pickUp();
  await sleep(500);
  const busyMs = await pickUp();
  await subscription.close();
  return { open, billed, idleMs, busyMs };
}

async function measure(url: string) {
  const [lowest, ...defaults] = await Promise.all([
    watch(url, "lowest", { idlePollSeconds: 0 }, 0),
    ...Array.from({ length: SUBSCRIPTIONS }, (_, i) =>
      watch(url, `default-${i}`, {}, (i * SPREAD_MS) / SUBSCRIPTIONS),
    ),
  ]);
  const of = (name: string, share: number) =>
    percentile(
      defaults.map((result) => result[name]),
      share,
    );
  figure("% of the time with a request open", of("open", 1), { most: 10 });
  figure("% of the time billed, at a second or more a request", of("billed", 1), { most: 10 });
  figure("pick-up ms while idle, p50", of("idleMs", 0.5));
  figure(`pick-up ms while idle, worst of ${SUBSCRIPTIONS}`, of("idleMs", 1));
  figure("pick-up ms of the next job, p50", of("busyMs", 0.5));
  figure("idlePollSeconds 0: % of the time with a request open", lowest.open);
  figure("idlePollSeconds 0: pick-up ms while idle", lowest.idleMs);
}

export async function subscribe() {
  const azurite = await startAzurite();
  try {
    const app = path.join(import.meta.dirname, "apps", "quayside");
    const host = await startHost({ app, storage: azurite.connectionString });
    await measure(host.url).finally(() => host.stop());
  } finally {
    await azurite.stop();
  }
}
