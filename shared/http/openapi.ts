import { z } from "zod";
import { createDocument } from "zod-openapi";
import type { ZodOpenApiOperationObject, ZodOpenApiPathsObject } from "zod-openapi";
import type { Engine } from "../engine/engine.js";
import { needsKey } from "./roles.js";
import type { Route } from "./route.js";
import { SCHEMAS } from "./schemas.js";

/** The document names no queue outside development, since anyone may read it. */
export function describeApi(engine: Engine, base: string, roles: Record<string, Route[]>): object {
  const paths: ZodOpenApiPathsObject = {};
  for (const [role, routes] of Object.entries(roles)) {
    for (const route of routes) {
      const path = route.path.replace(/:(\w+)/g, "{$1}");
      paths[path] = { ...paths[path], [route.method.toLowerCase()]: operationOf(role, route) };
    }
  }
  return createDocument({
    openapi: "3.1.0",
    info: {
      title: "Quayside",
      version: "1",
      description: "A job queue on Azure Functions and Storage.",
    },
    servers: [{ url: base || "/" }],
    paths,
    components: {
      schemas: SCHEMAS,
      securitySchemes: {
        functionKey: {
          type: "apiKey",
          in: "header",
          name: "x-functions-key",
          description: "The key of the role's function, or a host key",
        },
      },
    },
    "x-quayside-example":
      engine.host.development && roles.producers ? exampleOf(engine, base) : undefined,
  });
}

function operationOf(role: string, route: Route): ZodOpenApiOperationObject {
  const { method, path, summary, query, headers = {}, body, replies } = route;
  const names = [...path.matchAll(/:(\w+)/g)].map(([, name = ""]) => [name, z.string()] as const);
  const header = Object.entries(headers).map(([name, about]) => {
    return [name, z.string().optional().describe(about)] as const;
  });
  const responses = Object.entries(replies).map(([status, [description, name]]) => {
    const content = name && { "application/json": { schema: SCHEMAS[name] } };
    return [status, { description, content }] as const;
  });
  return {
    operationId: `${method} ${path}`.toLowerCase().replace(/\W+/g, "_"),
    tags: [role],
    summary,
    security: needsKey(role) ? [{ functionKey: [] }] : [],
    requestParams: {
      path: z.object(Object.fromEntries(names)),
      ...(query && { query }),
      header: z.object(Object.fromEntries(header)),
    },
    requestBody:
      typeof body === "string"
        ? {
            description: body,
            required: true,
            content: { "application/json": { schema: {} }, "*/*": {} },
          }
        : body && { content: { "application/json": { schema: body } } },
    responses: {
      ...Object.fromEntries(responses),
      default: {
        description: "A problem, with a stable `code`",
        content: { "application/problem+json": { schema: SCHEMAS.Problem } },
      },
    },
  };
}

/** A request that a newcomer can try. */
function exampleOf({ app }: Engine, base: string): { path: string; body: unknown } | undefined {
  const queues = [...app.queues.values()].map(({ options }) => options);
  const queue = queues.find((q) => q.example !== undefined) ?? queues.find((q) => !q.schema);
  const body = queue?.example ?? { hello: "world" };
  return queue && { path: `${base}/queues/${queue.name}/jobs`, body };
}
