import { beforeAll } from "vitest";
import { FAST_POLLING, type Api } from "../../support/api.js";
import { fixture } from "../../support/host.js";
import { messagingCalls, range } from "../../support/messaging.js";
import { useAzurite } from "../../support/use-azurite.js";
import { until } from "../../support/wait.js";

export * from "../../support/messaging.js";

/** Serves the messaging fixture for one file. The instances reach storage through `proxy`. */
export function useApp({ instances = 1 } = {}) {
  const azurite = useAzurite({ proxied: true });
  const app = {
    get proxy() {
      return azurite.proxy;
    },
    hosts: [],
    apis: [] as Api[],
    get api() {
      return app.apis[0];
    },
    /** Starts an instance, or starts it again on its old port. */
    async start(i = 0) {
      app.hosts[i] = await azurite.startHost({
        app: fixture("messaging"),
        env: FAST_POLLING,
        args: app.hosts[i] ? ["--port", new URL(app.hosts[i].url).port] : [],
      });
      app.apis[i] = app.hosts[i].api;
      // The first request loads the storage SDK, which on a busy machine can outlast its deadline.
      await until(async () => (await app.apis[i].get("/manage/topics")).status === 200);
    },
    ...messagingCalls((i) => app.apis[i]),
  };
  beforeAll(() => Promise.all(range(instances).map((i) => app.start(i))));
  return app;
}
