import { TrieRouter } from "hono/router/trie-router";
import { checked, Refusal } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import { VersionError } from "../model/format.js";
import type { Log } from "../model/host.js";
import { StorageError } from "../storage/store.js";
import { BodyBudget, type Share } from "./body-budget.js";
import { problem } from "./replies.js";
import { readJsonBody, readQuery } from "./request.js";
import type { Incoming, Reply, Route } from "./route.js";

export type Server = (request: Incoming, log: Log) => Promise<Reply>;

/**
 * Serves these routes under `base`. Unless they are public, they answer only while the namespace is
 * this version's. It never throws: the host would answer with an empty 500.
 */
export function createServer(
  engine: Engine,
  base: string,
  routes: Route[],
  isPublic: boolean,
): Server {
  const router = new TrieRouter<Route>();
  for (const route of routes) router.add("ALL", route.path, route);
  const budget = new BodyBudget(engine.host);

  async function answer(request: Incoming, share: Share, log: Log): Promise<Reply> {
    const path = request.url.pathname.slice(base.length).replace(/\/$/, "");
    const matches = router.match("ALL", path)[0] as [Route, Record<string, string>][];
    const method = request.method === "HEAD" ? "GET" : request.method;
    const [route, params] = matches.find(([match]) => match.method === method) ?? [];
    if (!route) {
      const allow = [...new Set(matches.map(([match]) => match.method))].join(", ");
      return allow
        ? problem("method_not_allowed", `This path takes ${allow}.`, { allow })
        : problem(
            "not_found",
            `There is no route ${quote(base + path)}. See ${base}/openapi.json.`,
          );
    }
    if (!isPublic) await openNamespace(engine);
    const query = readQuery(request, route);
    const body =
      typeof route.body === "object"
        ? checked(route.body, await readJsonBody({ request, share }, route.holdsResult))
        : undefined;
    const param = (name: string): string => decodeSegment(params?.[name] ?? "");
    return route.handle({ engine, log, request, share, base, param, query, body });
  }

  return async (request, log) => {
    const share = budget.share();
    const reply = await answer(request, share, log).catch((error: unknown) => {
      if (error instanceof StorageError) share.release(error);
      return failure(error, log);
    });
    share.release();
    const { status, headers, body } = reply;
    return {
      status,
      headers: { "cache-control": "no-store", "x-content-type-options": "nosniff", ...headers },
      body,
    };
  };
}

function decodeSegment(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    throw new Refusal("invalid_request", `The path segment ${quote(segment)} is wrongly escaped.`);
  }
}

function failure(error: unknown, log: Log): Reply {
  if (error instanceof Refusal) return problem(error.code, error.message);
  if (error instanceof VersionError) {
    log.warn(error.message);
    return problem("storage_unavailable", error.message);
  }
  if (error instanceof StorageError) {
    log.warn(`Storage failed: ${error.message}`);
    return problem(
      "storage_unavailable",
      `${error.message} It is safe to repeat a request with a key.`,
    );
  }
  log.warn("A request failed.", error);
  return problem("internal_error", "The request failed. The app's log has the cause.");
}
