import path from "node:path";
import { describe, expect, test } from "vitest";
import { indexFunctions } from "../../cli/host/functions.js";
import { parseHostConfig } from "../../cli/host/host-config.js";
import { filterLog } from "../../cli/host/log.js";
import { crossSiteRefusal } from "../../cli/host/origin.js";
import { compileRoute, splitPath } from "../../cli/host/route-template.js";
import { parseSchedule } from "../../cli/host/schedule.js";
import { readEnv, readJson } from "../../cli/host/settings.js";
import { backoffMs } from "../../cli/host/time.js";
import { NO_STORAGE, tempApp } from "./helpers.js";

describe("route templates", () => {
  test.each([
    ["a/{id}", "/A/B/", { id: "B" }],
    ["a/{id}", "/a", undefined],
    ["a/{id}", "/a/b/c", undefined],
    ["a/{id}/c", "/a//c", undefined],
    ["a", "/aa", undefined],
    ["", "/", {}],
    ["a/{id?}", "/a", {}],
    ["a/{id=7}", "/a", { id: "7" }],
    ["{id:int:min(2)?}", "/2", { id: "2" }],
    ["{id:int:min(2)?}", "/1", undefined],
    ["{id:int}", "/2147483648", undefined],
    ["{id:long}", "/2147483648", { id: "2147483648" }],
    ["{id:alpha:length(2,3)}", "/abcd", undefined],
    ["{id:guid}", "/nope", undefined],
    ["{*rest}", "/", {}],
    ["a/{*rest}", "/a/b//c/", { rest: "b//c/" }],
    ["{a}", "/%C3%A9%2f%zz%ff", { a: "é%2f%zz%ff" }],
    ["{a:regex(^(x|y)$)}/{*rest}", "/Y", { a: "Y" }],
    ["{a:regex(^\\d{{2}}$)}", "/12", { a: "12" }],
    ["{a:regex(^\\d{{2}}$)}", "/123", undefined],
    ["{*a:regex(^(?:x/y)?$)}", "/x/y", { a: "x/y" }],
    ["{name}.{ext}", "/a.b.c", { name: "a.b", ext: "c" }],
    ["{name}.{ext?}", "/a", { name: "a" }],
    ["v{n:int}", "/v2", { n: "2" }],
  ])("%s on %s", (template, url, params) => {
    expect(compileRoute(template)(splitPath(url))).toEqual(params);
  });

  test.each(["{a", "{}", "{*a}/b", "{a:nope}", "{a:min(x)}"])("%s is malformed", (template) => {
    expect(() => compileRoute(template)).toThrow();
  });
});

describe("functions that Azure's host would reject", () => {
  const env = { AzureWebJobsStorage: NO_STORAGE };
  const fn = (name, type, more) => ({ name, bindings: { t: { type, direction: "in", ...more } } });
  const http = (name, route, methods = ["GET"]) => fn(name, "httpTrigger", { route, methods });
  const index = (functions) => indexFunctions(functions, parseHostConfig({}, {}), env, () => {});

  test.each([
    ["reserves routes", [http("a", "administer/x")]],
    ["reserves routes", [http("runtimeInfo", undefined)]],
    ['conflicts with that of "a"', [http("a", "x"), http("b", "X", ["GET", "PUT"])]],
    ["a name is a letter", [http("Host", "x")]],
    ["only in case", [http("a", "x"), http("A", "y")]],
    ["the setting NAME is missing", [fn("a", "queueTrigger", { queueName: "%NAME%" })]],
    ["Other is missing", [fn("a", "queueTrigger", { queueName: "abc", connection: "Other" })]],
    ['"a--b" is not a queue name', [fn("a", "queueTrigger", { queueName: "a--b" })]],
    ['"daily" is not a schedule', [fn("a", "timerTrigger", { schedule: "daily" })]],
  ])("%s", async (message, functions) => {
    await expect(index(functions)).rejects.toThrow(message);
  });

  test("one route may serve different methods", async () => {
    expect(await index([http("a", "x"), http("b", "x", ["PUT"])])).toHaveLength(2);
  });
});

describe("settings", () => {
  test("host.json has Azure's defaults, with Development's polling limit", () => {
    const { queues, ...rest } = parseHostConfig({}, {});
    expect(rest).toMatchObject({ functionTimeoutMs: 1_800_000, routePrefix: "api" });
    expect(queues).toMatchObject({ batchSize: 16, maxPollingMs: 2000, base64: true });
    expect(queues).toMatchObject({ retryDelayMs: 0, maxDequeueCount: 5 });
  });

  test("the environment overrides host.json, in any case", () => {
    const json = {
      functionTimeout: -1,
      Extensions: { http: { routePrefix: "" }, queues: { batchSize: 2 } },
    };
    const env = { azurefunctionsjobhost__extensions__queues__BATCHSIZE: "3" };
    const { functionTimeoutMs, routePrefix, queues } = parseHostConfig(json, env);
    expect([functionTimeoutMs, routePrefix, queues.batchSize]).toEqual([undefined, "", 3]);
  });

  test.each([
    ["batchSize", 33],
    ["maxPollingInterval", "2s"],
    ["messageEncoding", "utf8"],
  ])("a wrong %s is named", (key, value) => {
    expect(() => parseHostConfig({ extensions: { queues: { [key]: value } } }, {})).toThrow(
      `host.json: extensions.queues.${key} is "${value}"`,
    );
  });

  test("files may have a byte order mark and comments; a broken one names its line", async () => {
    const dir = tempApp({
      "local.settings.json": '\uFEFF{\r\n// note\r\n"Values": { "A": 1, "B": "é", },\r\n}',
      "host.json": '{\n"a": 1\n"b": 2 }',
    });
    expect(await readEnv(dir, "storage", {})).toMatchObject({ A: "1", B: "é" });
    await expect(readJson(path.join(dir, "host.json"))).rejects.toThrow("CommaExpected on line 3");
  });

  test.each([
    [{ TOKEN: "secret\0" }, /Values.TOKEN: holds \\u0000, which no environment variable can$/],
    [{ "A\0": "1" }, /Values.A.: a name cannot/],
    [{ "A=B": "1" }, /Values.A=B: a name cannot/],
  ])("a setting that no process can be given is named: %j", async (Values, message) => {
    const dir = tempApp({ "local.settings.json": JSON.stringify({ Values }) });
    await expect(readEnv(dir, "storage", {})).rejects.toThrow(message);
  });

  test("a file that is not UTF-8 is refused, not garbled", async () => {
    const dir = tempApp({ "host.json": Buffer.from('{ "a": "é" }', "latin1") });
    await expect(readJson(path.join(dir, "host.json"))).rejects.toThrow("host.json is not UTF-8");
  });

  test("the longest matching log level decides, wildcards included", () => {
    const shown = (logLevel) => {
      const lines = [];
      const { logLevels } = parseHostConfig({ logging: { logLevel } }, {});
      const log = filterLog((_, message) => lines.push(message), logLevels);
      for (const level of ["debug", "information", "error"] as const) log(level, level, "Orders");
      return lines;
    };
    const users = { default: "Warning", "Function.*.User": "Information" };
    expect(shown({ default: "Warning", "Function.Other": "Debug" })).toEqual(["error"]);
    expect(shown({ default: "Warning", "Function.Orders": "Debug" })).toHaveLength(3);
    expect(shown(users)).toEqual(["information", "error"]);
    expect(shown({ ...users, "Function.Orders.User": "None" })).toEqual([]);
  });
});

test("empty polls back off from 100 ms to the maximum", () => {
  const waits = [1, 2, 3, 4, 2000].map((count) => backoffMs(count, 2000, () => 0.5));
  expect(waits).toEqual([100, 200, 300, 500, 2000]);
});

test.each([
  ["0 */5 * * * *", "2030-01-01T00:05:00", false],
  ["30 9 * * *", "2030-01-01T09:30:00", false],
  ["5/20 * * * * *", "2030-01-01T00:00:05", true],
  ["0 0 0 13 * Fri", "2030-09-13T00:00:00", false],
  ["00:00:30", "2030-01-01T00:00:30", true],
])("the schedule %s", (text, next, subMinute) => {
  const schedule = parseSchedule(text);
  expect(schedule.next(Date.parse("2030-01-01T00:00:00Z"))).toBe(Date.parse(`${next}Z`));
  expect(schedule.subMinute).toBe(subMinute);
});

test.each([
  [true, {}],
  [true, { origin: "http://localhost:1" }],
  [true, { origin: "null", "sec-fetch-site": "same-origin" }],
  [true, { "sec-fetch-site": "none" }],
  [true, { "sec-fetch-site": "cross-site", "sec-fetch-dest": "document", "sec-fetch-user": "?1" }],
  [true, { host: "tunnel.test" }],
  [false, { origin: "http://localhost:2" }],
  [false, { origin: "null" }],
  [false, { "sec-fetch-site": "cross-site", "sec-fetch-dest": "image" }],
  [false, { "sec-fetch-site": "same-site", "sec-fetch-dest": "document" }],
  [false, { host: "localhost.stranger.test", "sec-fetch-site": "same-origin" }],
  [false, { host: undefined }],
])("served is %s for %j", (served, headers) => {
  const all = { host: "localhost:1", ...headers };
  expect(crossSiteRefusal("GET", all, ["https://tunnel.test"]) === undefined).toBe(served);
});
