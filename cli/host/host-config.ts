import os from "node:os";
import path from "node:path";
import { hostValues, parseTimeSpan } from "../../shared/base/host-json.js";
import { type Env, readJson } from "./settings.js";

export interface QueueConfig {
  batchSize: number;
  newBatchThreshold: number;
  maxPollingMs: number;
  retryDelayMs: number;
  maxDequeueCount: number;
  base64: boolean;
}

export interface HostConfig {
  /** Undefined is unbounded. */
  functionTimeoutMs?: number;
  routePrefix: string;
  queues: QueueConfig;
  timerLeaseSeconds: number;
  logLevels: Record<string, string>;
  /** Only with OpenTelemetry does a function get a trace context. */
  tracing: boolean;
  /** The `functions` list, in lower case: when given, only these run. */
  only?: string[];
}

/** Azure's host polls at least this often in the Development environment. */
const DEVELOPMENT_POLLING_MS = 2000;

export async function readHostConfig(appDir: string, env: Env): Promise<HostConfig> {
  return parseHostConfig((await readJson(path.join(appDir, "host.json"))) ?? {}, env);
}

export function parseHostConfig(json: unknown, env: Env): HostConfig {
  const values = hostValues(json, env);
  const text = (key: string): string | undefined => values.get(key.toLowerCase());
  const refuse = (key: string, rule: string): never => {
    throw new Error(`host.json: ${key} is "${text(key)}", but must be ${rule}.`);
  };
  const whole = (key: string, fallback: number, min: number, max = Infinity): number => {
    const value = Number(text(key) ?? fallback);
    if (Number.isInteger(value) && value >= min && value <= max) return value;
    return refuse(key, `a whole number from ${min}${max < Infinity ? ` to ${max}` : " up"}`);
  };
  const span = (key: string, fallback: string, minMs: number, maxMs = Infinity): number => {
    const ms = parseTimeSpan(text(key) ?? fallback);
    if (ms !== undefined && ms >= minMs && ms <= maxMs) return ms;
    const most = maxMs < Infinity ? ` and at most ${maxMs / 1000} s` : "";
    return refuse(key, `a time such as "${fallback}", at least ${minMs / 1000} s${most}`);
  };
  const under = (prefix: string): [string, string][] =>
    [...values].flatMap(([k, v]) => (k.startsWith(prefix) ? [[k.slice(prefix.length), v]] : []));

  const queues = "extensions.queues";
  const encoding = text(`${queues}.messageEncoding`)?.toLowerCase() ?? "base64";
  if (encoding !== "base64" && encoding !== "none") {
    refuse(`${queues}.messageEncoding`, '"base64" or "none"');
  }
  const batchSize = whole(`${queues}.batchSize`, 16, 1, 32);
  const threshold = Math.floor(batchSize / 2) * os.availableParallelism();
  const only = under("functions.").map(([, name]) => name.toLowerCase());

  return {
    functionTimeoutMs:
      text("functionTimeout") === "-1" ? undefined : span("functionTimeout", "00:30:00", 1000),
    routePrefix: text("extensions.http.routePrefix") ?? "api",
    queues: {
      batchSize,
      newBatchThreshold: whole(`${queues}.newBatchThreshold`, threshold, 0),
      maxPollingMs: Math.min(
        span(`${queues}.maxPollingInterval`, "00:01:00", 100),
        DEVELOPMENT_POLLING_MS,
      ),
      retryDelayMs: span(`${queues}.visibilityTimeout`, "00:00:00", 0, 7 * 86_400_000),
      maxDequeueCount: whole(`${queues}.maxDequeueCount`, 5, 1),
      base64: encoding === "base64",
    },
    timerLeaseSeconds: Math.round(
      span("singleton.listenerLockPeriod", "00:01:00", 15_000, 60_000) / 1000,
    ),
    logLevels: Object.fromEntries(under("logging.loglevel.")),
    tracing: text("telemetryMode")?.toLowerCase() === "opentelemetry",
    only: only.length > 0 ? only : undefined,
  };
}
