import { InvalidArgumentError, Option, type Command } from "commander";
import type { Transport } from "../../shared/client/transport.js";
import type { Limits, LimitStatus, QueueSettings, Rate } from "../../shared/model/api.js";
import { print, printColumns, printJson, printTable } from "./output.js";
import { remoteCommand, run, UsageError, type RemoteOptions } from "./remote.js";

/** In place of a value, it returns a limit to the one in the code or the declaration. */
const RESET = "reset";
type Reset = typeof RESET;

interface LimitOptions extends RemoteOptions {
  shared?: boolean;
  concurrency?: number | Reset;
  rate?: Rate | Reset;
  tenantConcurrency?: number | Reset;
  tenantRate?: Rate | Reset;
  reset?: boolean;
}

const VALUES = ["concurrency", "rate", "tenantConcurrency", "tenantRate"] as const;

export function addLimit(program: Command): void {
  remoteCommand(program, "limit", [
    "quayside limit orders",
    "quayside limit orders --concurrency 5 --rate 100/60",
    "quayside limit orders --rate reset",
    "quayside limit --shared ses --rate 14/1",
  ])
    .description("show or change a queue's limits, or a shared limit")
    .argument("[name]", "a queue, or with --shared a shared limit")
    .addOption(
      new Option("--shared", "a shared limit; with no name, list them").conflicts([
        "tenantConcurrency",
        "tenantRate",
      ]),
    )
    .option("--concurrency <n>", `the most jobs running at once, or "${RESET}"`, concurrency)
    .option("--rate <n/seconds>", `the most jobs started in a period, or "${RESET}"`, rate)
    .option("--tenant-concurrency <n>", "the same as --concurrency, for each tenant", concurrency)
    .option("--tenant-rate <n/seconds>", "the same as --rate, for each tenant", rate)
    .addOption(new Option("--reset", "return every limit to its own value").conflicts([...VALUES]))
    .action((name: string | undefined, options: LimitOptions) =>
      run(options, (transport) => {
        if (name !== undefined)
          return (options.shared ? sharedLimit : queueLimits)(transport, name, options);
        if (options.shared && !hasChanges(options)) return listShared(transport, options);
        throw new UsageError("Name a queue, or a shared limit with --shared.");
      }),
    );
}

function concurrency(text: string): number | Reset {
  if (text === RESET) return RESET;
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError(
    `Give a whole number, 1 or more, or "${RESET}". To start no jobs, use quayside pause.`,
  );
}

function rate(text: string): Rate | Reset {
  if (text === RESET) return RESET;
  const [, limit, perSeconds] = /^([1-9]\d*)\/(\d*\.?\d+)s?$/.exec(text) ?? [];
  if (Number(perSeconds) > 0) return { limit: Number(limit), perSeconds: Number(perSeconds) };
  throw new InvalidArgumentError(`Give jobs and seconds, as in 100/60, or "${RESET}".`);
}

function hasChanges(options: LimitOptions): boolean {
  return Boolean(options.reset) || VALUES.some((name) => options[name] !== undefined);
}

/** The API takes `null` for a limit's own value. */
function overridesOf({ concurrency, rate, reset }: LimitOptions): object {
  return {
    concurrency: reset || concurrency === RESET ? null : concurrency,
    rate: reset || rate === RESET ? null : rate,
  };
}

/** The API replaces both of a tenant's limits at once, so the one that is not given is sent as it stands. */
function perTenantOf(
  { tenantConcurrency, tenantRate, reset }: LimitOptions,
  { perTenant, ownLimits: { perTenant: own } }: QueueSettings,
): Limits | null | undefined {
  if (reset) return null;
  if ((tenantConcurrency ?? tenantRate) === undefined) return undefined;
  const next = {
    concurrency:
      tenantConcurrency === RESET
        ? own?.concurrency
        : (tenantConcurrency ?? perTenant?.concurrency),
    rate: tenantRate === RESET ? own?.rate : (tenantRate ?? perTenant?.rate),
  };
  const words = describeLimits(next).join();
  return words === "" || words === describeLimits(own).join() ? null : next;
}

async function queueLimits(
  transport: Transport,
  queue: string,
  options: LimitOptions,
): Promise<void> {
  const path = ["manage", "queues", queue];
  let settings = await transport<QueueSettings>({ method: "GET", path });
  if (hasChanges(options)) {
    const json = { ...overridesOf(options), perTenant: perTenantOf(options, settings) };
    settings = await transport({
      method: "PATCH",
      path,
      json,
      headers: { "if-match": settings.etag },
    });
  }
  const { name, concurrency, rate, perTenant, ownLimits, sharedLimit } = settings;
  if (options.json)
    return printJson({ name, concurrency, rate, perTenant, ownLimits, sharedLimit });
  printTable([
    HEADINGS,
    ...rowsOf("", settings, ownLimits),
    ...rowsOf("tenant-", perTenant, ownLimits.perTenant),
  ]);
  if (sharedLimit)
    print(`It also counts toward a shared limit. See: quayside limit --shared ${sharedLimit}`);
}

async function sharedLimit(
  transport: Transport,
  name: string,
  options: LimitOptions,
): Promise<void> {
  const path = ["manage", "limits", name];
  const limit = await transport<LimitStatus>(
    hasChanges(options)
      ? { method: "PATCH", path, json: overridesOf(options) }
      : { method: "GET", path },
  );
  if (options.json) return printJson(limit);
  printTable([HEADINGS, ...rowsOf("", limit, limit.ownLimits)]);
  print(`Shared by: ${limit.queues.join(", ") || "no queue"}`);
  if (limit.waiting.length > 0) print(`Jobs wait for it in: ${limit.waiting.join(", ")}`);
}

async function listShared(transport: Transport, { json }: LimitOptions): Promise<void> {
  const { limits } = await transport<{ limits: LimitStatus[] }>({
    method: "GET",
    path: ["manage", "limits"],
  });
  if (json) return printJson({ limits });
  if (limits.length === 0) return print("The app has no shared limits.");
  printColumns(limits, {
    NAME: (limit) => limit.name,
    LIMITS: (limit) => describeLimits(limit).join(", "),
    RUNNING: (limit) => limit.running?.toString(),
    STARTED: (limit) => limit.started?.toString(),
    QUEUES: (limit) => limit.queues.join(", "),
    WAITING: (limit) => limit.waiting.join(", "),
  });
}

const HEADINGS = ["LIMIT", "NOW", "OWN VALUE"];

function rowsOf(prefix: string, now: Limits = {}, own: Limits = {}): string[][] {
  return (["concurrency", "rate"] as const).map((name) => [
    prefix + name,
    ...[now, own].map((limits) => describeLimits({ [name]: limits[name] })[0] ?? "none"),
  ]);
}

export function describeLimits({ concurrency, rate }: Limits = {}): string[] {
  return [
    ...(concurrency ? [`${concurrency} at once`] : []),
    ...(rate ? [`${rate.limit} per ${rate.perSeconds} s`] : []),
  ];
}
