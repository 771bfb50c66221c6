/**
 * The app as Azure runs it: with the Bicep's settings, by identity, and outside development. The
 * local host always uses an account key, so this test calls the registered functions itself.
 */
import { app, HttpRequest, InvocationContext } from "@azure/functions";
import { beforeAll, expect, test, vi } from "vitest";
import { readHost } from "../../functions/host-settings.js";
import { defineQueue, PermanentError, register } from "../../functions/index.js";
import { createCredential } from "../../shared/storage/azure/credential.js";
import { createAzureStore } from "../../shared/storage/azure/index.js";
import { root } from "../support/host.js";
import { until } from "../support/wait.js";
import { appSettings, query, read } from "./bicep.js";
import { tokenFor, useAzuriteByIdentity } from "../support/use-azurite.js";

vi.mock("../../shared/storage/azure/credential.js", async (original) => ({
  ...(await original()),
  createCredential: vi.fn(async () => ({ getToken: async () => tokenFor() })),
}));

const CLIENT_ID = "00000000-0000-0000-0000-00000000c11e";
const functions = new Map();
const azurite = useAzuriteByIdentity();
let settings;

beforeAll(async () => {
  const endpoints = Object.entries(azurite.ports).map(([service, port]) => [
    `storage.properties.primaryEndpoints.${service}`,
    `https://127.0.0.1:${port}/devstoreaccount1/`,
  ]);
  settings = appSettings({
    ...Object.fromEntries(endpoints),
    "identity.properties.clientId": CLIENT_ID,
    "insights.properties.ConnectionString": "unused",
    instanceMemoryMB: "512",
  });
  for (const name of Object.keys(process.env)) {
    if (/AzureWebJobs|AZURE_FUNCTIONS/i.test(name)) vi.stubEnv(name, undefined);
  }
  for (const [name, value] of Object.entries({ ...settings, AzureWebJobsScriptRoot: root })) {
    vi.stubEnv(name, value as string);
  }

  for (const kind of ["http", "storageQueue", "timer"] as const) {
    vi.spyOn(app, kind).mockImplementation((name, options) => void functions.set(name, options));
  }
  vi.spyOn(app.hook, "appTerminate").mockReturnValue(undefined as never);
  const sizes = defineQueue({
    name: "sizes",
    handler: (job) => job.bytes.length,
  });
  const doomed = defineQueue({
    name: "doomed",
    handler: () => Promise.reject(new PermanentError("No.")),
  });
  const middleware = [({ jobs }, next) => (jobs[0].log("measuring"), next())];
  register({ queues: [sizes, doomed], middleware });
});

/** Returns what the function replied, and the lines that it logged at the level Information. */
async function invoke(functionName: string, input, triggerMetadata?) {
  const lines: string[] = [];
  const logHandler = (level, ...args) =>
    void (level === "information" && lines.push(args.join(" ")));
  const context = new InvocationContext({ functionName, triggerMetadata, logHandler });
  return { reply: await functions.get(functionName).handler(input, context), lines };
}

async function produce(method: string, route: string, text?: string) {
  const request = new HttpRequest({
    method,
    url: `https://app.example/api/queues/${route}`,
    headers: { "content-type": "text/plain" },
    body: text === undefined ? undefined : { string: text },
  });
  return new Response((await invoke("zz_quayside_producers", request)).reply.body).json();
}

/** Takes one message from a trigger's queue, by the connection that the trigger names. */
async function trigger(functionName: string) {
  const { queueName, connection } = functions.get(functionName);
  const queue = createAzureStore({ namespace: "host", settings }).queue(queueName, connection);
  const message = await until(async () => (await queue.receive(1, 60))[0]);
  const metadata = { id: message.id, insertionTime: new Date(message.insertedAt).toISOString() };
  return invoke(functionName, Buffer.from(message.text), metadata);
}

test("a job with a payload in a blob runs by the managed identity alone", async () => {
  const { id } = await produce("POST", "sizes/jobs", "x".repeat(2_000_000));
  await trigger("quayside_run_sizes");
  expect(await produce("GET", `sizes/jobs/${id}`)).toMatchObject({ state: "done", result: 2e6 });
  expect(createCredential).toHaveBeenCalledWith({ kind: "managed", clientId: CLIENT_ID });
});

test("a job that succeeds logs only what its handler does", async () => {
  await produce("POST", "sizes/jobs", "x");
  expect((await trigger("quayside_run_sizes")).lines).toEqual([
    expect.stringMatching(/^sizes \w+: measuring$/),
  ]);
});

test("the worker learns the size of its instance from the settings", () => {
  expect(readHost(settings).memoryMb).toBe(512);
  expect(read("infra/app.bicep")).toContain("instanceMemoryMB: instanceMemoryMB");
});

test("a queue that is kept ready is named as its function is", () => {
  const [, name] = /name: replace\('function:(.+?)', '-', '_'\)/.exec(read("infra/app.bicep"))!;
  const [, namespace] = /^param appNamespace string = '(.+)'/m.exec(read("infra/main.bicep"))!;
  const expected = name.replace("${appNamespace}", namespace).replace("${queue}", "sizes");
  expect(functions.get(expected)).toMatchObject({ queueName: "quayside-sizes" });
});

test("the settings have the names that the host reads, and hold no account key", () => {
  const names = Object.keys(settings).filter((name) => name.startsWith("AzureWebJobsStorage"));
  expect(names.sort()).toEqual(
    ["blobServiceUri", "clientId", "credential", "queueServiceUri", "tableServiceUri"].map(
      (name) => `AzureWebJobsStorage__${name}`,
    ),
  );
  expect(read("infra/app.bicep")).toContain("allowSharedKeyAccess: false");
});

test("the alerts' queries read the lines that the sweep logs", async () => {
  await produce("POST", "doomed/jobs", "dies");
  await trigger("quayside_run_doomed");
  await produce("POST", "doomed/jobs", "waits");
  await produce("POST", "doomed/jobs", "waits too");
  const { lines } = await invoke("quayside_sweep", {});

  expect(lines).toContain(/message == "(.+)"/.exec(query("sweepLines"))![1]);

  const text = query("queueLines");
  const [, prefix] = /message startswith "(.+)"/.exec(text)!;
  const [, offset] = /parse_json\(substring\(message, (\d+)\)\)/.exec(text)!;
  const columns = [...text.matchAll(/(\w+) = to\w+\(depth\.(\w+)\)/g)];
  const rows = lines
    .filter((line) => line.startsWith(prefix))
    .map((line) => JSON.parse(line.slice(Number(offset))))
    .map((depth) => Object.fromEntries(columns.map(([, name, field]) => [name, depth[field]])));
  expect(rows).toEqual([
    { queue: "doomed", paused: false, dead: 1, queued: 2, oldest: expect.any(Number) },
  ]);
});

test("neither sampling nor a log level drops the sweep's lines", () => {
  const { logLevel, applicationInsights } = JSON.parse(read("host.json")).logging;
  const [timer] = [...functions].find(([, options]) => options.schedule)!;
  // The most specific category wins, and this is the whole of it.
  expect(logLevel[`Function.${timer}.User`]).toBe("Information");
  expect(applicationInsights.samplingSettings.excludedTypes.split(";")).toContain("Trace");
});
