/** One Azurite that counts its requests, and instances of the apps on it. */
import { QueueClient } from "@azure/storage-queue";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { TableClient } from "@azure/data-tables";
import { apiAt } from "../support/api.js";
import { startAzurite } from "../support/azurite.js";
import { startHost } from "../support/host.js";
import { until } from "../support/wait.js";

export type AppName = "bare" | "quayside" | "memory" | "turns" | "waits";
export type Rig = Awaited<ReturnType<typeof startRig>>;
export type Instance = Awaited<ReturnType<Rig["start"]>>;

async function freePorts(count: number) {
  const servers = Array.from({ length: count }, () => net.createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as net.AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports as [number, number, number, number];
}

const EAGER_POLLING = {
  AzureFunctionsJobHost__extensions__queues__maxPollingInterval: "00:00:00.1",
};

/** Lighter than `fetch`, since the load shares the machine with what it measures. */
const agent = new http.Agent({ keepAlive: true });

function post(url: string, body: string) {
  return new Promise<void>((resolve, reject) => {
    const headers = {
      "content-type": "application/json",
      "content-length": Buffer.byteLength(body),
    };
    const request = http.request(url, { method: "POST", agent, headers }, (response) => {
      const { statusCode } = response;
      response
        .resume()
        .on("end", () =>
          statusCode === 202 ? resolve() : reject(new Error(`${url}: ${statusCode}`)),
        );
    });
    request.on("error", reject).end(body);
  });
}

/** About 100 bytes. */
const payload = (extra = {}) => ({ sentAt: Date.now(), text: "x".repeat(66), ...extra });

export async function startRig(startStorage = startAzurite) {
  const [blob, queue, table, meterPort] = await freePorts(4);
  const { NODE_OPTIONS = "" } = process.env;
  const meter = pathToFileURL(path.join(import.meta.dirname, "meter.js"));
  Object.assign(process.env, {
    METER_PORT: meterPort,
    NODE_OPTIONS: `${NODE_OPTIONS} --import=${meter}`,
  });
  const azurite = await startStorage({ ports: { blob, queue, table } }).finally(() => {
    process.env.NODE_OPTIONS = NODE_OPTIONS;
  });
  const running = new Set<{ stop(): Promise<void> }>();
  const totals = async () =>
    (await fetch(`http://127.0.0.1:${meterPort}`)).json() as Promise<Record<string, number>>;

  return {
    connectionString: azurite.connectionString,

    /** Azurite slows as a table grows, so each timed run starts with no rows but the namespace's own. */
    async emptyTable() {
      const client = TableClient.fromConnectionString(azurite.connectionString, "quaysidejobs", {
        allowInsecureConnection: true,
      });
      const kept = await client.getEntity("app", "namespace").catch((error) => {
        if (error.statusCode !== 404) throw error;
      });
      if (!kept) return;
      await client.deleteTable();
      await client.createTable();
      const { partitionKey, rowKey, format, size, part0 } = kept;
      await client.createEntity({ partitionKey, rowKey, format, size, part0 });
    },

    /** The messages on a Storage queue, hidden ones included. This is itself one queue request. */
    async messages(name: string) {
      const client = new QueueClient(azurite.connectionString, name);
      const properties = await client.getProperties().catch((error) => {
        if (error.statusCode !== 404) throw error;
      });
      return properties ? properties.approximateMessagesCount! : 0;
    },

    /** The storage requests made during `work`, those that wrote or sent a message, and the bytes each way. */
    async metered(work: () => Promise<unknown>) {
      const before = await totals();
      await work();
      const after = await totals();
      const made = Object.fromEntries(
        Object.entries(after).map(([name, total]) => [name, total - before[name]!]),
      ) as Record<"table" | "queue" | "blob" | "bytes" | "written" | "writes" | "messages", number>;
      return { ...made, requests: made.table + made.queue + made.blob };
    },

    /**
     * Without `timer`, no sweep falls into a measurement by chance. An `eager` host polls every
     * 100 ms, so that its back-off adds no random wait of up to 2 s to a short run.
     */
    async start(app: AppName, { timer = false, eager = false, env = {} } = {}) {
      const host = await startHost({
        app: path.join(import.meta.dirname, "apps", app),
        storage: azurite.connectionString,
        env: {
          AzureWebJobs_quayside_sweep_Disabled: String(!timer),
          ...(eager && EAGER_POLLING),
          ...env,
        },
      });
      running.add(host);
      const api = apiAt(host.url);
      const url = `${host.url}/api/queues/noop`;
      return {
        api,
        stop: () => (running.delete(host), host.stop()),
        kill: () => (running.delete(host), host.kill()),
        output: host.output,
        usage: async () => (await api.get("/usage")).body,
        /** Takes the runs so far, each as its times of sending, start and end, and its label. */
        runs: async (): Promise<[number, number, number, string?][]> =>
          (await api.post("/runs")).body,
        /** How many outcomes Quayside has stored and logged. */
        outcomes: () => host.output().match(/ (done in|dead \()/g)?.length ?? 0,
        single: (keyed = false) =>
          post(`${url}/jobs${keyed ? `?key=${randomUUID()}` : ""}`, JSON.stringify(payload())),
        async batch(count: number, { keyed = false, data = {}, item = {} } = {}) {
          for (let left = count; left > 0; left -= 10_000) {
            const items = Array.from({ length: Math.min(left, 10_000) }, () => {
              return { data: payload(data), key: keyed ? randomUUID() : undefined, ...item };
            });
            await post(`${url}/batch`, JSON.stringify(items));
          }
        },
        logsOutcomes: app !== "bare",
      };
    },

    async stop() {
      await Promise.all([...running].map((host) => host.stop()));
      await azurite.stop();
    },
  };
}

export async function withRig<T>(work: (rig: Rig) => Promise<T>, startStorage?) {
  const rig = await startRig(startStorage);
  try {
    return await work(rig);
  } finally {
    await rig.stop();
  }
}

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

/** Submits `count` jobs and waits until every one has run, and Quayside has stored its outcome. */
export async function runJobs(
  rig: Rig,
  instances: Instance[],
  count: number,
  submit: () => Promise<unknown>,
) {
  const usage = () => Promise.all(instances.map((instance) => instance.usage()));
  const outcomes = () => sum(instances.map((instance) => instance.outcomes()));
  const before = { usage: await usage(), outcomes: outcomes() };
  let seconds = 0;
  const storage = await rig.metered(async () => {
    const start = performance.now();
    await submit();
    await until(async () => sum((await usage()).map(({ runs }) => runs)) >= count, {
      timeout: 600_000,
      interval: 25,
    });
    if (instances[0]!.logsOutcomes)
      await until(() => outcomes() - before.outcomes >= count, { interval: 10 });
    seconds = (performance.now() - start) / 1000;
    // The host deletes the last messages after their handlers end.
    await sleep(150);
  });
  const after = await usage();
  const runs = (await Promise.all(instances.map((instance) => instance.runs()))).flat();
  if (runs.length !== count) throw new Error(`${count} jobs made ${runs.length} runs.`);
  return {
    runs,
    /** How many of the instances ran any. */
    busy: after.filter((usage) => usage.runs > 0).length,
    perSecond: count / seconds,
    requests: storage.requests / count,
    table: storage.table / count,
    queue: storage.queue / count,
    cpuMs: sum(after.map(({ cpuMs }, i) => cpuMs - before.usage[i].cpuMs)) / count,
    peakMb: Math.max(...after.map(({ peakMb }) => peakMb)),
  };
}

export async function inParallel(count: number, width: number, work: () => Promise<unknown>) {
  let left = count;
  const lane = async () => {
    while (left-- > 0) await work();
  };
  await Promise.all(Array.from({ length: width }, lane));
}
