/** The real 0.2.0 fills the storage and is killed, and today's code takes over while submits go on. */
import { copyIntoRelease } from "../formats/releases.js";
import { until } from "../support/wait.js";
import { figure } from "./report.js";
import { APPS, runJobs, withRig } from "./rig.js";

const [ENDED, UNFINISHED] = [100_000, 10_000];
const LONG = { timeout: 1_200_000, interval: 100 };

export const upgrade = () =>
  withRig(async (rig) => {
    const old = await rig.start("quayside", { eager: true, apps: copyIntoRelease("0.2.0", APPS) });
    await old.api.sweep();
    for (let left = ENDED; left > 0; left -= 10_000)
      await runJobs(rig, [old], 10_000, () => old.batch(10_000));
    await old.api.patch("/manage/queues/noop", { paused: true });
    await old.batch(UNFINISHED);
    // The wake-ups of a paused queue are dropped, which leaves these jobs only in the index.
    await until(async () => (await rig.messages("quayside-noop")) === 0, LONG);
    await old.kill();

    const startedAt = Date.now();
    const today = await rig.start("quayside", { timer: true });
    await today.api.patch("/manage/queues/noop", { paused: false });
    const runs = [];
    let [sent, slowestMs] = [0, 0];
    await until(async () => {
      const sentAt = Date.now();
      await today.single();
      [sent, slowestMs] = [sent + 1, Math.max(slowestMs, Date.now() - sentAt)];
      runs.push(...(await today.runs()).filter(([at]) => at < startedAt));
      return runs.length >= UNFINISHED;
    }, LONG);
    await until(
      async () => (await today.api.counts("noop")).done === ENDED + UNFINISHED + sent,
      LONG,
    );
    const seconds = runs.map(([, start]) => (start - startedAt) / 1000);
    figure("from the host's start to the first old job's, s", Math.min(...seconds), { most: 60 });
    figure("the same for the last, s", Math.max(...seconds));
    figure("the slowest submit meanwhile, ms", slowestMs);
  });
