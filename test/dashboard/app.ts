import { beforeAll, onTestFinished } from "vitest";
import { FAST_POLLING, type Api } from "../support/api.js";
import { fixture } from "../support/host.js";
import { until } from "../support/wait.js";
import { useAzurite } from "../support/use-azurite.js";

/** Runs a deployment that has `queues`, and leaves each with a done, a dead and two waiting jobs. */
async function deployEarlier(azurite, queues: string[]) {
  const env = { ...FAST_POLLING, FORMER_QUEUES: queues.join() };
  const host = await azurite.startHost({ app: fixture("dashboard-app"), env });
  const { api } = host;
  try {
    for (const queue of queues) {
      const send = async (query: string, data = {}) =>
        (await api.post(`/queues/${queue}/jobs?${query}`, data)).body.id;
      await api.ended(queue, await send("key=done"));
      await api.ended(queue, await send("key=dead", { error: "The ledger is closed." }));
      await send("key=first&delay=3600");
      await send("key=second&delay=3600");
    }
    await api.sweep();
  } finally {
    await host.stop();
  }
}

/** Serves the fixture app for the tests of one suite. `retired` names queues that it once had. */
export function useApp({ env = {}, args = [] as string[], retired = [] as string[] } = {}) {
  const azurite = useAzurite();
  let host;
  let queues = 0;
  const app = {
    url: "",
    api: undefined as unknown as Api,
    output: () => host.output(),
    /** It is deleted after the test, since each page that is opened reads every queue. */
    async pullQueue(settings = {}) {
      const name = `pull-${++queues}`;
      await app.api.put(`/manage/queues/${name}`, { kind: "pull", ...settings });
      onTestFinished(async () => void (await app.api.delete(`/manage/queues/${name}?force=true`)));
      return name;
    },
    /** Makes a dead letter of the next job of a pull queue, and returns its id. */
    async failNext(queue: string, error: string): Promise<string> {
      const receive = () => app.api.post(`/consume/${queue}/receive`, {});
      const { id, receipt } = await until(async () => (await receive()).body.jobs[0]);
      await app.api.post(`/consume/${queue}/fail`, { receipt, error, permanent: true });
      return id;
    },
    async addDeadLetter(queue: string, error: string, query = "") {
      await app.api.post(`/queues/${queue}/jobs?${query}`, { error });
      return app.failNext(queue, error);
    },
    /** A new queue that holds one dead letter for each of `errors`. */
    async deadLetters(...errors: string[]) {
      const queue = await app.pullQueue();
      const ids: string[] = [];
      for (const error of errors) ids.push(await app.addDeadLetter(queue, error));
      return { queue, ids };
    },
  };
  beforeAll(async () => {
    if (retired.length > 0) await deployEarlier(azurite, retired);
    host = await azurite.startHost({
      app: fixture("dashboard-app"),
      env: { ...FAST_POLLING, ...env },
      args,
    });
    app.url = host.url;
    app.api = host.api;
  });
  return app;
}
