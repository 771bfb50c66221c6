/** The routes that need no key. */
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import { VersionError } from "../model/format.js";
import { wakeQueueName } from "../notify/wake.js";
import { APP_PARTITION } from "../records/documents.js";
import { StorageError } from "../storage/store.js";
import { json, problem } from "./replies.js";
import { route, type Route } from "./route.js";

/** Asks each service for something that does not exist, which still needs its role. */
function probe({ store, app }: Engine): Promise<unknown> {
  return all([
    store.table.get(APP_PARTITION, "health"),
    store.blobs.get("health"),
    store.queue(wakeQueueName(app.namespace, "quayside-health")).receive(1, 1),
  ]);
}

export const healthRoute = route({
  method: "GET",
  path: "/health",
  summary: "Check that storage answers",
  replies: { 200: ["Storage answers"] },
  async handle({ engine, log }) {
    try {
      await engine.batches.share("health", () => probe(engine));
      await openNamespace(engine);
      return json(200, { status: "ok" });
    } catch (error) {
      if (!(error instanceof StorageError) || error instanceof VersionError) throw error;
      log.warn(`Storage failed: ${error.message}`);
      return problem(
        "storage_unavailable",
        "Storage does not answer. The app's log has the cause.",
      );
    }
  },
});

export function openApiRoute(routesByRole: () => Record<string, Route[]>): Route {
  let document: unknown;
  return route({
    method: "GET",
    path: "/openapi.json",
    summary: "Describe this API",
    replies: { 200: ["An OpenAPI 3.1 document"] },
    async handle({ engine, base }) {
      const { describeApi } = await import("./openapi.js");
      return json(200, (document ??= describeApi(engine, base, routesByRole())));
    },
  });
}
