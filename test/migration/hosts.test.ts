import { expect, test } from "vitest";
import { copyIntoRelease, hasReleases } from "../formats/releases.js";
import { FAST_POLLING } from "../support/api.js";
import { fixture } from "../support/host.js";
import { inParallel, times } from "../support/rig.js";
import { useAzurite } from "../support/use-azurite.js";
import { until } from "../support/wait.js";

const azurite = useAzurite();

test.skipIf(!hasReleases())(
  "an app that 0.2.0 left in the middle of its work is upgraded under load",
  async () => {
    const start = (app: string, env = {}) =>
      azurite.startHost({ app, env: { ...FAST_POLLING, ...env } });
    const old = await start(copyIntoRelease("0.2.0", fixture("upgrade")));
    const ids = [];
    const submit = async ({ api }, n: number) => {
      const { status, text, body } = await api.post(`/queues/orders/jobs?key=${n}`, n);
      expect(status, text).toBe(202);
      ids[n] = body.id;
    };
    const stepsOf = (host): string[] => host.output().match(/step \w+ \d+/g) ?? [];
    await old.api.patch("/manage/queues/parts", { rate: { limit: 1, perSeconds: 3600 } });
    await inParallel(
      times(20, (n) => n),
      4,
      (n) => submit(old, n),
    );
    await until(() => stepsOf(old).some((line) => line.includes("pack")));

    const today = await start(fixture("upgrade"));
    await inParallel(
      times(20, (n) => 20 + n),
      4,
      (n) => submit(today, n),
    );
    await until(async () => (await old.api.get("/manage/queues/orders")).status === 503);
    await old.stop();
    await today.api.patch("/manage/queues/parts", { rate: null });
    for (const n of [0, 10, 20, 30])
      await today.api.post(`/queues/orders/jobs/${ids[n]}/events/approval`, {});

    const counts = { queued: 0, running: 0, done: 40, dead: 0, cancelled: 0 };
    await until(
      async () => (await today.api.sweep(), (await today.api.counts("orders")).done === 40),
    );
    expect([await today.api.counts("orders"), await today.api.counts("parts")]).toEqual([
      counts,
      counts,
    ]);
    const steps = times(40, (n) => ["charge", "pack", "ship"].map((name) => `step ${name} ${n}`));
    expect([...stepsOf(old), ...stepsOf(today)].sort()).toEqual(steps.flat().sort());
  },
);
