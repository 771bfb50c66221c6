import { spawn } from "node:child_process";
import path from "node:path";
import { originOf, watch } from "./process.js";

export const root = path.resolve(import.meta.dirname, "../..");
export const fixture = (name: string) => path.join(root, "test/fixtures", name);

export interface TestHostOptions {
  /** The app's directory: `root`, or a `fixture`. */
  app: string;
  /** A connection string. Without one the host starts Azurite, so pass `--data` in `args`. */
  storage?: string;
  env?: Record<string, string | undefined>;
  /** More arguments for `quayside dev`; a `--port` here replaces the free port. */
  args?: string[];
  /** Builds and watches the app, as `quayside dev` does by default. */
  reload?: boolean;
}

export type TestHost = Awaited<ReturnType<typeof startHost>>;

/** Runs the built `quayside dev`. Rejects with its output if it ends before it is ready. */
export async function startHost(options: TestHostOptions) {
  const args = [path.join(root, "dist/cli/main.js"), "dev", options.app, "--port", "0"];
  if (options.storage !== undefined) args.push("--storage", options.storage);
  if (!options.reload) args.push("--no-watch", "--no-build");
  args.push(...(options.args ?? []));
  const env = { ...process.env, ...options.env };
  const child = spawn(process.execPath, args, { env, stdio: ["ignore", "pipe", "pipe"] });
  const watched = watch(child);
  const killOnExit = () => child.kill("SIGKILL");
  process.setMaxListeners(0).on("exit", killOnExit);
  const exited = watched.ended.then(({ code }) => (process.off("exit", killOnExit), code));
  const end = async (signal: NodeJS.Signals) => {
    child.kill(signal);
    await exited;
  };

  return {
    /** The origin, without `/api`. */
    url: await originOf(watched, 100_000).catch((error) => (killOnExit(), Promise.reject(error))),
    pid: child.pid!,
    /** Everything printed so far. */
    output: () => watched.result.output,
    /** Resolves with the exit code. */
    exited,
    /** Stops in order: running functions get ten seconds to finish. */
    stop: () => end("SIGTERM"),
    kill: () => end("SIGKILL"),
  };
}
