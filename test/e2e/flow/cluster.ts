import { afterAll, beforeAll } from "vitest";
import { openAccount, type TestAccount } from "../../support/account.js";
import { startDownstream, type Downstream, type Instance } from "../../support/downstream.js";
import { until } from "../../support/wait.js";

/** Several instances of one app on one Azurite, for the tests of a file. */
export function useCluster(size: number, app: object) {
  let azurite: TestAccount;
  const cluster = {
    instances: [] as Instance[],
    downstream: undefined as unknown as Downstream,
    /** The API of each instance in turn. */
    get api() {
      return cluster.instances[turn++ % cluster.instances.length]!.api;
    },
    async add() {
      cluster.instances.push(await cluster.downstream.startInstance(azurite.connectionString, app));
    },
    async kill(pid: number) {
      const [instance] = cluster.instances.splice(
        cluster.instances.findIndex((i) => i.pid === pid),
        1,
      );
      await instance!.kill();
    },
    /** Follows a bulk action's cursors, which a slow machine gives for few jobs too. */
    async manage(queue: string, action: string, selection: object) {
      let total = 0;
      let cursor;
      do {
        const path = `/manage/queues/${queue}/${action}`;
        const { body } = await cluster.api.post(path, { ...selection, cursor });
        total += body.count;
        cursor = body.cursor;
      } while (cursor);
      return total;
    },
    /** Waits for a queue's counts. Sweeping stands in for the minutes that would pass after a crash. */
    counted: (queue: string, expected: object, { sweep = false } = {}) =>
      until(
        async () => {
          if (sweep) await cluster.api.sweep();
          const counts = await cluster.api.counts(queue);
          if (Object.entries(expected).every(([state, count]) => counts[state] === count))
            return true;
          throw new Error(JSON.stringify(counts));
        },
        { interval: 700, timeout: 150_000 },
      ),
  };
  let turn = 0;
  beforeAll(async () => {
    azurite = openAccount();
    cluster.downstream = await startDownstream();
    await Promise.all(Array.from({ length: size }, cluster.add));
  });
  afterAll(async () => {
    await Promise.all(cluster.instances.map((instance) => instance.kill()));
    cluster.downstream.stop();
    await azurite.close();
  });
  return cluster;
}

export const numbered = (count: number, extra: (n: number) => object = () => ({})) =>
  Array.from({ length: count }, (_, n) => ({ data: { n }, ...extra(n) }));

/** A promise that the test resolves. */
export function latch() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}
