/** Reads what the engine must know of the host from `host.json`, and the settings that override it. */
import { existsSync, readFileSync } from "node:fs";
import path from "node:path";
import { parse, type ParseError } from "jsonc-parser";
import { toText } from "../shared/base/text.js";
import { wrongApp } from "../shared/model/app.js";
import type { HostSettings } from "../shared/model/host.js";
import type { Settings } from "../shared/storage/azure/index.js";

export interface Host extends HostSettings {
  /** The prefix of every HTTP route in the app. */
  routePrefix: string;
}

/** The host ignores the case of every name. */
function member(value: unknown, name: string): unknown {
  const entries = Object.entries(Object(value) as object);
  return entries.find(([key]) => key.toLowerCase() === name.toLowerCase())?.[1];
}

/** The parser skips what it cannot read, which would leave Quayside with settings the host lacks. */
function readHostJson(folder: string): unknown {
  const file = path.join(folder, "host.json");
  if (!existsSync(file)) return {};
  const errors: ParseError[] = [];
  const options = { allowTrailingComma: true, allowEmptyContent: true };
  const json: unknown = parse(toText(readFileSync(file)), errors, options);
  if (!errors[0]) return json;
  throw wrongApp(
    `host.json must be JSON in UTF-8, and is not at character ${errors[0].offset + 1}.`,
  );
}

export function readHost(settings: Settings): Host {
  const json = readHostJson(settings.AzureWebJobsScriptRoot ?? ".");
  const read = (...names: string[]): string | undefined => {
    const value =
      member(settings, ["AzureFunctionsJobHost", ...names].join("__")) ??
      member(settings, ["AzureFunctionsJobHost", ...names].join(":")) ??
      names.reduce(member, json);
    return typeof value === "string" || typeof value === "number" ? String(value) : undefined;
  };
  const seconds = (...names: string[]): number | undefined => {
    const text = read(...names);
    return text === undefined ? undefined : parseTimeSpan(text, names.join("."));
  };

  const development = settings.AZURE_FUNCTIONS_ENVIRONMENT === "Development";
  // Only the Consumption plan, whose SKU is "Dynamic", has the shorter default.
  const defaultTimeout = settings.WEBSITE_SKU === "Dynamic" ? 300 : 1800;
  return {
    development,
    timeoutSeconds: seconds("functionTimeout") ?? defaultTimeout,
    pollingSeconds: seconds("extensions", "queues", "maxPollingInterval") ?? (development ? 2 : 60),
    decodesMessages: read("extensions", "queues", "messageEncoding")?.toLowerCase() !== "none",
    routePrefix: read("extensions", "http", "routePrefix") ?? "api",
  };
}

/** A .NET time span: days alone, or `[days.]hours:minutes[:seconds]`. */
function parseTimeSpan(text: string, name: string): number {
  if (text === "-1") return Infinity;
  const match = /^(?:(\d+)(?:\.|$))?(?:(\d+):(\d+)(?::(\d+(?:\.\d+)?))?)?$/.exec(text.trim());
  if (!match?.[0]) throw wrongApp(`${name} in host.json must be a time span, such as "00:05:00".`);
  const [days = 0, hours = 0, minutes = 0, rest = 0] = match
    .slice(1)
    .map((part) => Number(part ?? 0));
  return ((days * 24 + hours) * 60 + minutes) * 60 + rest;
}
