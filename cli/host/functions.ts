import type { QueueServiceClient } from "@azure/storage-queue";
import type { HostConfig } from "./host-config.js";
import { type Log, messageOf } from "./log.js";
import type { Binding, FunctionMetadata, RetryOptions } from "./protocol.js";
import { compileRoute, type RouteMatcher } from "./route-template.js";
import { parseSchedule, type Schedule } from "./schedule.js";
import { type Env, expandSettings, isOn, setting } from "./settings.js";
import { queueService } from "./storage.js";

interface QueueOutput {
  binding: string;
  /** May hold `{expressions}`, filled in for each invocation. */
  queueName: string;
  service: QueueServiceClient;
}

interface Common {
  name: string;
  triggerBinding: string;
  outputs: QueueOutput[];
}

export interface HttpFunction extends Common {
  kind: "http";
  /** With the prefix, without a leading slash. */
  route: string;
  match: RouteMatcher;
  /** Empty means every method. */
  methods: string[];
  authLevel: string;
  responseBinding?: string;
}

export interface QueueFunction extends Common {
  kind: "queue";
  queueName: string;
  service: QueueServiceClient;
  binary: boolean;
}

export interface TimerFunction extends Common {
  kind: "timer";
  expression: string;
  schedule: Schedule;
  runOnStartup: boolean;
  useMonitor: boolean;
  retry?: RetryOptions;
}

export type AppFunction = HttpFunction | QueueFunction | TimerFunction;

const SUPPORTED = ["in httptrigger", "in queuetrigger", "in timertrigger", "out http", "out queue"];
const kindOf = (binding: Binding): string => `${binding.direction} ${binding.type.toLowerCase()}`;

/**
 * Checks what the app registered by the Azure host's rules, and throws with every fault.
 * The result is in name order, ignoring case, which is the order in which routes are tried.
 */
export async function indexFunctions(
  registered: FunctionMetadata[],
  config: HostConfig,
  env: Env,
  log: Log,
): Promise<AppFunction[]> {
  const sortKey = ({ name }: FunctionMetadata): string => name.toUpperCase();
  const functions: AppFunction[] = [];
  const faults: string[] = [];
  for (const metadata of registered.toSorted((a, b) => (sortKey(a) < sortKey(b) ? -1 : 1))) {
    const { name } = metadata;
    const foreign = Object.values(metadata.bindings).find((b) => !SUPPORTED.includes(kindOf(b)));
    if (isDisabled(name, config, env)) {
      log("information", `Function ${name} is disabled.`);
    } else if (foreign) {
      log("warning", `Function ${name} is skipped: this host has no ${foreign.type} binding.`);
    } else {
      try {
        const described = await describe(metadata, config, env);
        refuseConflicts(described, functions);
        functions.push(described);
        if (metadata.retryOptions && described.kind !== "timer") {
          log("warning", `Function ${name}: Azure ignores a retry policy on this trigger.`);
        }
      } catch (error) {
        faults.push(`Function "${name}" cannot run: ${messageOf(error)}.`);
      }
    }
  }
  if (faults.length > 0) throw new Error(faults.join("\n"));
  return functions;
}

function isDisabled(name: string, { only }: HostConfig, env: Env): boolean {
  return (
    isOn(setting(env, `AzureWebJobs.${name}.Disabled`)) ||
    isOn(setting(env, `AzureWebJobs_${name}_Disabled`)) ||
    (only !== undefined && !only.includes(name.toLowerCase()))
  );
}

async function describe(
  { name, bindings, retryOptions }: FunctionMetadata,
  config: HostConfig,
  env: Env,
): Promise<AppFunction> {
  if (!/^[a-z][\w-]{0,127}$/i.test(name) || name.toLowerCase() === "host") {
    throw new Error('a name is a letter, then up to 127 letters, digits, _ or -, and not "host"');
  }
  const all = Object.entries(bindings);
  const [triggerBinding, trigger] = all.find(([, binding]) => binding.direction === "in")!;
  const outputs: QueueOutput[] = [];
  for (const [binding, output] of all.filter(([, b]) => kindOf(b) === "out queue")) {
    outputs.push({
      binding,
      queueName: expandSettings(output.queueName ?? "", env),
      service: await queueService(output.connection ?? "", env),
    });
  }
  const common = { name, triggerBinding, outputs };

  switch (kindOf(trigger)) {
    case "in httptrigger":
      return {
        ...common,
        kind: "http",
        ...describeRoute(expandSettings(trigger.route ?? name, env), config.routePrefix),
        methods: (trigger.methods ?? []).map((method) => method.toUpperCase()),
        authLevel: trigger.authLevel?.toLowerCase() ?? "function",
        responseBinding: all.find(([, binding]) => kindOf(binding) === "out http")?.[0],
      };
    case "in queuetrigger":
      return {
        ...common,
        kind: "queue",
        queueName: checkQueueName(expandSettings(trigger.queueName ?? "", env)),
        service: await queueService(trigger.connection ?? "", env),
        binary: trigger.dataType?.toLowerCase() === "binary",
      };
    default: {
      const expression = expandSettings(trigger.schedule ?? "", env);
      const schedule = parseSchedule(expression);
      return {
        ...common,
        kind: "timer",
        expression,
        schedule,
        runOnStartup: trigger.runOnStartup ?? false,
        useMonitor: (trigger.useMonitor ?? true) && !schedule.subMinute,
        retry: retryOptions,
      };
    }
  }
}

function describeRoute(own: string, prefix: string): Pick<HttpFunction, "route" | "match"> {
  const trim = (text: string): string => text.replace(/^\/+|\/+$/g, "");
  if (/^(admin|runtime)/i.test(trim(own))) {
    throw new Error(
      `the host reserves routes that start with "admin" or "runtime", as ${own} does`,
    );
  }
  const route = [prefix, own].map(trim).filter(Boolean).join("/");
  try {
    return { route, match: compileRoute(route) };
  } catch (cause) {
    throw new Error(`in the route ${own}, ${messageOf(cause)}`, { cause });
  }
}

/** Returns the name in lower case, as the host uses it. */
export function checkQueueName(name: string): string {
  if (name.length < 3 || name.length > 63 || !/^[a-z\d]+(-[a-z\d]+)*$/i.test(name)) {
    throw new Error(
      `"${name}" is not a queue name: use 3 to 63 letters, digits and single hyphens`,
    );
  }
  return name.toLowerCase();
}

function refuseConflicts(added: AppFunction, others: AppFunction[]): void {
  for (const other of others) {
    if (other.name.toLowerCase() === added.name.toLowerCase()) {
      throw new Error(`its name differs from "${other.name}" only in case`);
    }
    if (added.kind !== "http" || other.kind !== "http") continue;
    const overlap =
      added.methods.length === 0 ||
      other.methods.length === 0 ||
      added.methods.some((method) => other.methods.includes(method));
    if (overlap && added.route.toLowerCase() === other.route.toLowerCase()) {
      throw new Error(`its route /${added.route} conflicts with that of "${other.name}"`);
    }
  }
}
