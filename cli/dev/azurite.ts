import { spawn } from "node:child_process";
import { mkdir, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import path from "node:path";
import { freeLock } from "./lock.js";

export interface AzuritePorts {
  blob: number;
  queue: number;
  table: number;
}

export interface AzuriteOptions {
  dataDir: string;
  /** A port of 0 is any free one. */
  ports: AzuritePorts;
  /** The app whose own copy of Azurite is preferred to ours. */
  appDir?: string;
  args?: string[];
  env?: NodeJS.ProcessEnv;
}

export interface Azurite {
  connectionString: string;
  ports: AzuritePorts;
  pid: number;
  /** Resolves with the last of Azurite's output once it has ended, for whatever reason. */
  exited: Promise<string>;
  /** Saves the data and waits for the exit. Safe to call twice. */
  stop(): Promise<void>;
}

/** The ports that `UseDevelopmentStorage=true` means. */
export const STANDARD_PORTS: AzuritePorts = { blob: 10000, queue: 10001, table: 10002 };
export const FREE_PORTS: AzuritePorts = { blob: 0, queue: 0, table: 0 };

export class AzuritePortBusy extends Error {}

const SERVICES = ["blob", "queue", "table"] as const;

/** The emulator's published account key, the same on every machine. */
export const ACCOUNT_KEY =
  "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/**
 * Runs inside Azurite, before it loads. Azurite saves every five seconds and on one orderly stop;
 * SIGHUP or a second stop request loses what is unsaved. So every signal, and the end of our
 * process by any means, becomes its `shutdown` message, which it hears only once.
 */
const preloadSource = (lock: string): string => `
  import net from "node:net";
  net.createServer((socket) => socket.destroy()).listen(${JSON.stringify(lock)}).unref();
  let stopping = false;
  const stop = () => {
    if (stopping) return;
    stopping = true;
    if (!process.emit("message", "shutdown")) process.exit();
  };
  for (const event of ["SIGINT", "SIGTERM", "SIGHUP", "disconnect"]) process.on(event, stop);
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
  const once = process.once.bind(process);
  process.once = (event, listener) => {
    if (event === "message") setImmediate(() => process.send("ready", () => {}));
    return /^SIG/.test(event) ? process : once(event, listener);
  };
`;

export function connectionStringFor(ports: AzuritePorts, account = "devstoreaccount1"): string {
  const endpoint = (port: number): string => `http://127.0.0.1:${port}/${account}`;
  return (
    `DefaultEndpointsProtocol=http;AccountName=${account};AccountKey=${ACCOUNT_KEY};` +
    `BlobEndpoint=${endpoint(ports.blob)};QueueEndpoint=${endpoint(ports.queue)};` +
    `TableEndpoint=${endpoint(ports.table)};`
  );
}

function findAzurite(appDir = "."): string {
  try {
    return createRequire(import.meta.url).resolve("azurite/dist/src/azurite.js", {
      paths: [path.resolve(appDir), import.meta.dirname],
    });
  } catch {
    throw new Error(
      "Azurite, the local storage emulator, is not installed. " +
        "Run `npm install --save-dev azurite`, or pass --storage with a connection string.",
    );
  }
}

/** Starts Azurite on loopback, on disk: its in-memory mode freezes under load. */
export async function launchAzurite(options: AzuriteOptions): Promise<Azurite> {
  const script = findAzurite(options.appDir);
  const created = await mkdir(options.dataDir, { recursive: true });
  // The folder will hold payloads, and the app's own .gitignore may not know it.
  if (created) await writeFile(path.join(options.dataDir, ".gitignore"), "*\n");
  const preload = encodeURIComponent(preloadSource(await freeLock(options.dataDir)));
  const child = spawn(
    process.execPath,
    [
      ...["--import", `data:text/javascript,${preload}`, script],
      ...["--location", path.resolve(options.dataDir)],
      ...["--silent", "--disableTelemetry", "--skipApiVersionCheck"],
      ...SERVICES.flatMap((s) => [`--${s}Host`, "127.0.0.1", `--${s}Port`, `${options.ports[s]}`]),
      ...(options.args ?? []),
    ],
    // In its own process group, a terminal's Ctrl-C cannot stop it while functions still write.
    {
      env: { ...process.env, ...options.env },
      detached: true,
      windowsHide: true,
      stdio: ["ignore", "pipe", "pipe", "ipc"],
    },
  );

  let output = "";
  let ready = false;
  const ports = { ...FREE_PORTS };
  const exited = new Promise<string>((resolve) => {
    const end = (): void => resolve(output.trim());
    child.once("exit", () => (ready ? end() : child.once("close", end)));
    child.on("error", (error) => {
      output += error.message;
      end();
    });
  });

  await new Promise<void>((resolve, reject) => {
    let stoppable = false;
    const check = (): void => {
      for (const [, name, port] of output.matchAll(/(\w+) service is successfully.*:(\d+)\s/g)) {
        ports[name!.toLowerCase() as keyof AzuritePorts] = Number(port);
      }
      ready = stoppable && SERVICES.every((service) => ports[service] > 0);
      if (ready) resolve();
    };
    const read = (text: string): void => {
      output = (output + text).slice(-4000);
      if (!ready) check();
    };
    child.stdout!.setEncoding("utf8").on("data", read);
    child.stderr!.setEncoding("utf8").on("data", read);
    child.once("message", () => {
      stoppable = true;
      check();
    });
    void exited.then((text) => {
      const busy = /EADDRINUSE.* 127\.0\.0\.1:(\d+)/.exec(text);
      reject(
        busy
          ? new AzuritePortBusy(`Port ${busy[1]} is in use, perhaps by another Azurite.`)
          : new Error(`Azurite could not start on the data in ${options.dataDir}:\n${text}`),
      );
    });
  });

  return {
    connectionString: connectionStringFor(ports),
    ports,
    pid: child.pid!,
    exited,
    async stop() {
      if (child.connected) child.disconnect();
      await exited;
    },
  };
}
