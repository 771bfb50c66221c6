import { beforeAll } from "vitest";
import { fixture } from "../support/host.js";
import { useAzurite } from "../support/use-azurite.js";

export const KEY = "host-key-of-the-tests";

/** Serves the client's fixture app, with keys required, for the tests of one file. */
export function useApp({ routePrefix = "", args = [] } = {}) {
  const azurite = useAzurite();
  let queues = 0;

  const app = {
    url: "",

    /** Calls an operators' route without the code under test. */
    async manage(method, path, body?) {
      const response = await fetch(
        `${app.url}/api/${routePrefix && `${routePrefix}/`}manage/${path}`,
        {
          method,
          headers: { "x-functions-key": KEY, "content-type": "application/json" },
          body: JSON.stringify(body),
        },
      );
      const text = await response.text();
      if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
      return text && JSON.parse(text);
    },

    /** Declares a new pull queue, and returns its name. */
    async pullQueue(options = {}) {
      const name = `pull-${++queues}`;
      await app.manage("PUT", `queues/${name}`, { kind: "pull", ...options });
      return name;
    },
    counts: async (queue) => (await app.manage("GET", `queues/${queue}`)).counts,
  };

  beforeAll(async () => {
    const host = await azurite.startHost({
      app: fixture("client-app"),
      env: { ROUTE_PREFIX: routePrefix || undefined },
      args: ["--key", `host=${KEY}`, "--port", "0", ...args],
    });
    app.url = host.url;
  });
  return app;
}
