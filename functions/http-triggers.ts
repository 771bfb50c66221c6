import { app } from "@azure/functions";
import { inTrace } from "../shared/base/tracing.js";
import type { Engine } from "../shared/engine/engine.js";
import type { Hooks } from "../shared/features/webhooks/hooks.js";
import { AREAS, needsKey, type Role } from "../shared/http/roles.js";
import type { Server } from "../shared/http/serve.js";
import { incomingOf } from "./http-request.js";

export interface HttpOptions {
  roles: readonly Role[];
  hooks: Hooks;
  /** The prefix that the host gives every route, and the one that Quayside adds to it. */
  hostPrefix: string;
  routePrefix: string;
}

const joinPath = (...parts: string[]): string =>
  parts
    .flatMap((part) => part.split("/"))
    .filter(Boolean)
    .join("/");

/** Returns the names of the functions. */
export function registerHttpTriggers(engine: Engine, options: HttpOptions): string[] {
  const { roles, hooks, hostPrefix, routePrefix } = options;
  const base = `/${joinPath(hostPrefix, routePrefix)}`.replace(/\/$/, "");
  // The host gives a request to the first matching function in name order. Coming last leaves
  // every route of an existing app as it was.
  const nameOf = (role: Role): string => `zz_${engine.app.namespace}_${role}`;
  for (const role of roles) {
    let server: Promise<Server> | undefined;
    app.http(nameOf(role), {
      // A function has one template, and a role may need several first segments.
      route: joinPath(routePrefix, `{area:regex(^(${AREAS[role].join("|")})$)}`, "{*rest}"),
      methods: ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
      authLevel: needsKey(role) ? "function" : "anonymous",
      async handler(request, context) {
        // Instances that only run jobs never load the routes.
        server ??= import("../shared/http/index.js").then((http) =>
          http.serverFor(engine, base, role, roles, hooks),
        );
        const incoming = incomingOf(request, base);
        const serve = await server;
        const traceparent =
          context.traceContext?.traceParent || incoming.headers.get("traceparent");
        return inTrace(traceparent, () => serve(incoming, context));
      },
    });
  }
  return roles.map(nameOf);
}
