/** Reads what the engine must know of the host from `host.json`, and the settings that override it. */
import { existsSync, readFileSync } from "node:fs";
import path from "node:path";
import { hostValues, parseJsonFile, parseTimeSpan } from "../shared/base/host-json.js";
import { toText } from "../shared/base/text.js";
import { wrongApp } from "../shared/model/app.js";
import type { HostSettings } from "../shared/model/host.js";
import type { Settings } from "../shared/storage/azure/index.js";

export interface Host extends HostSettings {
  /** The prefix of every HTTP route in the app. */
  routePrefix: string;
}

export function readHost(settings: Settings): Host {
  const file = path.join(settings.AzureWebJobsScriptRoot ?? ".", "host.json");
  const json = existsSync(file) ? parseJsonFile(toText(readFileSync(file)), "host.json") : {};
  const values = hostValues(json, settings);
  const read = (key: string): string | undefined => values.get(key.toLowerCase());
  const seconds = (key: string): number | undefined => {
    const text = read(key);
    if (text === undefined) return undefined;
    const ms = text === "-1" ? Infinity : parseTimeSpan(text);
    if (ms !== undefined) return ms / 1000;
    throw wrongApp(`${key} in host.json must be a time span, such as "00:05:00".`);
  };

  const development = settings.AZURE_FUNCTIONS_ENVIRONMENT === "Development";
  // Only the Consumption plan, whose SKU is "Dynamic", has the shorter default.
  const defaultTimeout = settings.WEBSITE_SKU === "Dynamic" ? 300 : 1800;
  return {
    development,
    gathers: true,
    logsEveryRun: readFlag(settings, "QUAYSIDE_LOG_EVERY_RUN"),
    memoryMb: readMemoryMb(settings),
    timeoutSeconds: seconds("functionTimeout") ?? defaultTimeout,
    pollingSeconds: seconds("extensions.queues.maxPollingInterval") ?? (development ? 2 : 60),
    decodesMessages: read("extensions.queues.messageEncoding")?.toLowerCase() !== "none",
    routePrefix: read("extensions.http.routePrefix") ?? "api",
  };
}

export function readFlag(settings: Settings, name: string, byDefault = false): boolean {
  const text = settings[name]?.trim().toLowerCase() || String(byDefault);
  if (text === "true" || text === "false") return text === "true";
  throw wrongApp(`The setting ${name} must be true or false.`);
}

function readMemoryMb(settings: Settings): number | undefined {
  const text = settings.QUAYSIDE_INSTANCE_MEMORY_MB?.trim();
  if (!text) return undefined;
  if (/^\d+$/.test(text) && Number(text) >= 512) return Number(text);
  throw wrongApp("The setting QUAYSIDE_INSTANCE_MEMORY_MB must be a whole number, 512 or more.");
}
