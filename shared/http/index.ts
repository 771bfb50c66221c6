import type { Engine } from "../engine/engine.js";
import type { Hooks } from "../features/webhooks/hooks.js";
import { consumerRoutes } from "./consumers.js";
import { hookRoute } from "./hooks.js";
import { manageJobRoutes } from "./manage-jobs.js";
import { manageQueueRoutes } from "./manage-queues.js";
import { manageScheduleRoutes } from "./manage-schedules.js";
import { monitoringRoutes } from "./monitoring.js";
import { producerRoutes } from "./producers.js";
import { healthRoute, openApiRoute } from "./public.js";
import type { Role } from "./roles.js";
import type { Route } from "./route.js";
import { createServer, type Server } from "./serve.js";
import { uiRoute } from "./ui.js";
import { rotateSecretRoute } from "./webhook-secret.js";

/** The server of one role. `served` are all the roles that the app offers. */
export function serverFor(
  engine: Engine,
  base: string,
  role: Role,
  served: readonly Role[],
  hooks: Hooks = new Map(),
): Server {
  const described = (): Record<string, Route[]> =>
    Object.fromEntries(served.map((name) => [name, routes[name]]));
  const routes: Record<Role, Route[]> = {
    producers: producerRoutes,
    consumers: consumerRoutes,
    operators: [
      ...manageQueueRoutes,
      rotateSecretRoute,
      ...manageJobRoutes,
      ...manageScheduleRoutes,
      ...monitoringRoutes,
    ],
    hooks: [hookRoute(hooks)],
    public: [healthRoute, openApiRoute(described), uiRoute],
  };
  return createServer(engine, base, routes[role], role === "public");
}
