import { app } from "@azure/functions";
import { z } from "zod";
import { bindQueues } from "../shared/app/define-queue.js";
import { describeIssues } from "../shared/base/errors.js";
import { all } from "../shared/base/tasks.js";
import { createEngine } from "../shared/engine/engine.js";
import { webhooksFor } from "../shared/features/webhooks/handler.js";
import { defineHooks, type HookOptions } from "../shared/features/webhooks/hooks.js";
import { needsKey, ROLES, type Role } from "../shared/http/roles.js";
import { defineApp, wrongApp, type AppOptions, type ScheduleList } from "../shared/model/app.js";
import { logDepths } from "../shared/operations/status.js";
import { sweep } from "../shared/operations/sweep/sweep.js";
import { countOutcomes, countRequest } from "../shared/records/activity.js";
import { checkConnection, createAzureStore } from "../shared/storage/azure/index.js";
import { readHost } from "./host-settings.js";
import { registerHttpTriggers } from "./http-triggers.js";
import { guardRequests } from "./invocations.js";
import { mayMigrate } from "./may-migrate.js";
import { registerQueueTriggers } from "./queue-triggers.js";
import { shutDownWithWorker } from "./shutdown.js";

export interface RegisterOptions<
  Schedules extends ScheduleList = ScheduleList[number][],
> extends AppOptions<Schedules> {
  /** Goes after `/api` in every route, to keep clear of the app's own. Default: none. */
  routePrefix?: string;
  /** The roles to serve. Default: all. Any of them brings the hooks and the routes with no key. */
  http?: readonly Role[];
  /** Inbound webhooks. */
  hooks?: readonly HookOptions[];
}

const HttpOptions = z.looseObject({
  routePrefix: z
    .string()
    .regex(
      /^(\/?[\w-]+(\/[\w-]+)*\/?)?$/,
      "may have letters, digits, hyphens, underscores and slashes",
    )
    .refine((prefix) => !/^\/?(admin|runtime)/i.test(prefix), "the host reserves admin and runtime")
    .default(""),
  http: z.array(z.enum(ROLES)).default([...ROLES]),
});

/** Adds Quayside's functions to the app. Call it once, as the app loads. */
export function register<Schedules extends ScheduleList = ScheduleList>(
  options: RegisterOptions<Schedules>,
): void {
  const { data, error } = HttpOptions.safeParse(options);
  if (error) throw wrongApp(describeIssues(error.issues));
  const { routePrefix, http, hooks: hookOptions, ...appOptions } = data;
  const settings = process.env;
  const host = readHost(settings);
  const definitions = defineApp(appOptions as unknown as AppOptions, host);
  const hooks = defineHooks(hookOptions, definitions, settings);
  checkConnection(settings);
  for (const { options: queue } of definitions.queues.values()) {
    if (queue.source?.connection) checkConnection(settings, queue.source.connection);
  }

  host.mayMigrate = mayMigrate(settings);
  const { namespace } = definitions;
  const onRequest = (service: string): void => countRequest(engine, service);
  const store = createAzureStore({ namespace, settings, onRequest });
  const engine = createEngine({ app: definitions, webhooks: webhooksFor(settings), host, store });
  bindQueues(engine);
  countOutcomes(engine);
  const roles = ROLES.filter((role) => {
    if (needsKey(role)) return http.includes(role);
    return http.length > 0 && (role !== "hooks" || hooks.size > 0);
  });
  registerQueueTriggers(engine);
  guardRequests(
    registerHttpTriggers(engine, { roles, hooks, hostPrefix: host.routePrefix, routePrefix }),
  );
  app.timer(`${namespace}_sweep`, {
    schedule: "0 * * * * *",
    // A missed sweep needs no catching up: the next one finds the same work.
    useMonitor: false,
    async handler(_timer, context) {
      const work: Promise<unknown>[] = [sweep(engine, context)];
      if (!host.development) work.push(logDepths(engine, context));
      await all(work);
      // An alert in infra/ fires when this line stops.
      if (!host.development) context.log("quayside.sweep finished");
    },
  });
  app.hook.appStart(async () => void (await definitions.checked));
  shutDownWithWorker(engine);
}
