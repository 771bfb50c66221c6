/** Which lines are logged in Azure, and which of those reach Application Insights. */
import { describe, expect, test } from "vitest";
import { readHost } from "../../functions/host-settings.js";
import { defineQueue } from "../../shared/app/define-queue.js";
import { hostValues } from "../../shared/base/host-json.js";
import { RetryAfter } from "../../shared/memory/index.js";
import { memoryApp } from "../support/memory-app.js";
import { hostOverrides, read } from "./bicep.js";

const LEVELS = ["Debug", "Information", "Warning", "Error"];

/**
 * The lowest level of a category that reaches Application Insights. The host has two filters, and
 * in each the longest key that matches decides. The first is .NET's, where a `*` stands for any
 * text; it is skipped unless `enableLiveMetricsFilters` is on. The second compares prefixes only.
 */
function lowestKept(category: string, changes = {}) {
  const hostJson = JSON.parse(read("host.json"));
  Object.assign(hostJson.logging.logLevel, changes);
  const values = hostValues(hostJson, hostOverrides());
  const rules = [...values]
    .filter(([key]) => key.startsWith("logging.loglevel."))
    .map(([key, level]) => [key.replace(/^logging\.loglevel\.(default$)?/, ""), level])
    .sort(([a], [b]) => b.length - a.length);
  const levelBy = (matches) => LEVELS.indexOf(rules.find(([key]) => matches(key))![1]);
  const name = category.toLowerCase();
  const byWildcard = levelBy((key) => {
    const [start, end = ""] = key.split("*");
    return name.startsWith(start) && name.endsWith(end);
  });
  const byPrefix = levelBy((key) => name.startsWith(key));
  const usesBoth = values.get("logging.applicationinsights.enablelivemetricsfilters") === "true";
  return LEVELS[usesBoth ? Math.max(byWildcard, byPrefix) : byPrefix];
}

describe("Application Insights", () => {
  test.for([
    ["a handler's lines", "Information", "Function.quayside_run_orders.User"],
    ["a handler's lines in another namespace", "Information", "Function.shop_run_orders.User"],
    ["a handler's console", "Information", "Host.Function.Console"],
    ["the sweep's lines", "Information", "Function.quayside_sweep.User"],
    ["the record of an execution", "Information", "Host.Results"],
    ["the host's lines about a wake-up", "Warning", "Function.quayside_run_orders"],
    ["the host's lines about a request", "Warning", "Function.zz_quayside_producers"],
    ["the host's lines as it starts", "Warning", "Host.Startup"],
    ["the storage SDK's lines", "Error", "Azure.Core"],
  ])("gets %s from the level %s up", ([, level, category]) => {
    expect(lowestKept(category)).toBe(level);
  });

  test("still gets the sweep's lines once handlers' lines are turned down", () => {
    const quiet = { "Function.*.User": "Warning" };
    expect(lowestKept("Function.quayside_run_orders.User", quiet)).toBe("Warning");
    expect(lowestKept("Function.quayside_sweep.User", quiet)).toBe("Information");
  });
});

describe("the line for the end of a run", () => {
  const HANDLERS = {
    done: () => {},
    waits: (job) => job.sleep("nap", 3600),
    postponed: () => Promise.reject(new RetryAfter(3600)),
    dead: () => Promise.reject(new Error("No.")),
  };

  /** Runs a job to each end under these app settings, and returns the ends that were logged. */
  async function logged(settings) {
    const handler = (job) => HANDLERS[job.data](job);
    const work = defineQueue({ name: "work", attempts: 1, handler });
    const app = memoryApp({ queues: [work] });
    Object.assign(app.engine, { host: readHost(settings) });
    await work.sendMany(Object.keys(HANDLERS).map((data) => ({ data })));
    await app.advance(2);
    return app.logs.map((line) => line.split(" ")[2]).sort();
  }

  test("is left out in Azure, unless something went wrong", async () => {
    expect(await logged({})).toEqual(["dead"]);
  });

  test.for([{ QUAYSIDE_LOG_EVERY_RUN: "True" }, { AZURE_FUNCTIONS_ENVIRONMENT: "Development" }])(
    "is always logged with %j",
    async (settings) => {
      expect(await logged(settings)).toEqual(["dead", "done", "postponed", "waits"]);
    },
  );

  test("has a setting that must be true or false", () => {
    expect(() => readHost({ QUAYSIDE_LOG_EVERY_RUN: "yes" })).toThrow(
      "QUAYSIDE_LOG_EVERY_RUN must be true or false",
    );
  });
});
