/** The child process that loads the app and runs its functions. Its arguments are the entry files. */
import net from "node:net";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";
import { Worker } from "node:worker_threads";
import { Core } from "./core.js";
import { withoutPlumbing } from "./log.js";
import type { FromWorker, LoadedApp, ToWorker } from "./protocol.js";

/** Ends an orphaned worker even when a function has blocked its event loop. */
const WATCHDOG = `
  setInterval(() => {
    if (process.ppid !== ${process.ppid}) process.kill(process.pid, "SIGKILL");
  }, 500);
`;

const channel = process.send!.bind(process);
const send = (message: FromWorker): void => void channel(message, () => {});
// Some libraries report to a parent process when they see one; Azure's worker has none.
delete process.send;

const core = new Core((level, message, name) => send({ type: "log", level, message, name }));

function describe(error: unknown): string {
  return withoutPlumbing(typeof error === "string" ? error : inspect(error));
}

/** The library opens its streaming server on every interface; this keeps it on loopback. */
async function onLoopback<T>(start: () => Promise<T>): Promise<T> {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- called below with its `this`
  const { listen } = net.Server.prototype;
  net.Server.prototype.listen = function (this: net.Server, ...args: unknown[]): net.Server {
    const bound = typeof args[0] === "function" ? [0, "127.0.0.1", ...args] : args;
    return Reflect.apply(listen, this, bound) as net.Server;
  };
  try {
    return await start();
  } finally {
    net.Server.prototype.listen = listen;
  }
}

async function load(files: string[]): Promise<LoadedApp> {
  core.install();
  for (const file of files) await import(pathToFileURL(file).href);
  await core.runAppHooks("appStart");
  const { HttpUri } = await onLoopback(() => core.capabilities());
  return {
    functions: JSON.parse(JSON.stringify(core.functions)) as LoadedApp["functions"],
    httpPort: HttpUri ? Number(new URL(HttpUri).port) : undefined,
  };
}

async function handle(message: ToWorker): Promise<void> {
  if (message.type === "terminate") {
    await core.runAppHooks("appTerminate");
    channel({ type: "terminated" }, () => process.exit(0));
    return;
  }
  const { id, name, request } = message;
  try {
    send({ type: "succeeded", id, response: await core.invoke(id, name, request) });
  } catch (error) {
    send({ type: "failed", id, error: describe(error) });
  }
}

new Worker(WATCHDOG, { eval: true, execArgv: [] }).unref();
process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
// On Windows the worker shares the host's console, so it gets the Ctrl-C that is meant for the host.
if (process.platform === "win32") process.on("SIGINT", () => {});
process.on("message", (message: ToWorker) => void handle(message));
process.on("uncaughtException", (error) => {
  const message = `Uncaught ${describe(error)}`;
  channel({ type: "log", level: "error", message }, () => process.exit(1));
});

try {
  send({ type: "loaded", app: await load(process.argv.splice(2)) });
} catch (error) {
  if (error instanceof SyntaxError) {
    // Only Node's own report of an uncaught error shows the file and line of a module's bad syntax.
    process.removeAllListeners("uncaughtException");
    throw error;
  }
  send({ type: "loadFailed", error: describe(error) });
}
