import { realpath } from "node:fs/promises";
import path from "node:path";
import type { AppOptions } from "../host/app.js";
import { Host } from "../host/host.js";
import { Keys } from "../host/keys.js";
import { messageOf } from "../host/log.js";
import { readPackage } from "../host/settings.js";
import { blobService } from "../host/storage.js";
import { npm } from "../npm.js";
import {
  type Azurite,
  AzuritePortBusy,
  FREE_PORTS,
  launchAzurite,
  STANDARD_PORTS,
} from "./azurite.js";
import { banner } from "./banner.js";
import { onStopRequest } from "./signals.js";
import { log, plain, print } from "./terminal.js";
import { watchSources } from "./watch.js";

export interface DevOptions {
  port: number;
  data?: string;
  storage?: string;
  cors?: string[];
  auth?: boolean;
  key?: Record<string, string>;
  watch: boolean;
  build: boolean;
  /** A directory that the caller has only just built. */
  built?: string;
}

const NOT_SOURCES = ["test", "tests", "coverage"];
const BUILD_OUTPUT = ["dist", "build", "out"];

/** Runs the app in `dir` until asked to stop. Resolves with the exit code. */
export async function dev(dir: string, options: DevOptions): Promise<number> {
  const session = new Session(await realpath(dir).catch(() => path.resolve(dir)), options);
  return session.run();
}

class Session {
  readonly #appDir: string;
  readonly #dataDir: string;
  readonly #options: DevOptions;
  readonly #host: Host;
  readonly #ended = new AbortController();
  #failure?: unknown;
  #azurite?: Promise<Azurite>;
  #unwatch?: () => Promise<void>;

  constructor(appDir: string, options: DevOptions) {
    this.#appDir = appDir;
    this.#dataDir = path.resolve(options.data ?? path.join(appDir, ".quayside"));
    this.#options = options;
    this.#host = new Host({ port: options.port, allowedOrigins: options.cors ?? [], log });
  }

  async run(): Promise<number> {
    const ended = new Promise((resolve) => this.#ended.signal.addEventListener("abort", resolve));
    onStopRequest(
      () => {
        log("information", "Stopping once running functions finish. Ctrl-C again ends them now.");
        this.#ended.abort();
      },
      () => this.#host.hurry(),
    );
    this.#start().catch((error: unknown) => this.#fail(error));
    await ended;

    // Functions first, so that what they write last is in the data that Azurite saves.
    await Promise.all([this.#unwatch?.(), this.#host.stop()]);
    const azurite = await this.#azurite?.catch(() => undefined);
    await azurite?.stop();
    if (this.#failure === undefined) {
      log("information", azurite ? `Stopped. The data is saved in ${this.#dataDir}` : "Stopped.");
      return 0;
    }
    process.stderr.write(`${plain(messageOf(this.#failure))}\n`);
    return 1;
  }

  #fail(error: unknown): void {
    if (this.#ended.signal.aborted) return;
    this.#failure = error;
    this.#ended.abort();
  }

  async #start(): Promise<void> {
    const options = this.#options;
    // These two throw on a wrong folder or connection string, before anything is started.
    await readPackage(this.#appDir);
    if (options.storage !== undefined) blobService(options.storage);
    const url = await this.#host.listen();

    let loadedOnce!: (app: AppOptions) => void;
    const loaded = new Promise<AppOptions>((resolve) => (loadedOnce = resolve));
    // Watching starts first, so that an edit made during start-up is not missed.
    if (options.watch) await this.#watch(loaded);
    const fresh = options.built === this.#appDir;
    const [storage] = await Promise.all([this.#storage(), fresh || this.#build()]);
    this.#ended.signal.throwIfAborted();

    const appOptions: AppOptions = {
      appDir: this.#appDir,
      storage: storage.connectionString,
      env: process.env,
      keys: options.auth || options.key ? new Keys(options.key) : undefined,
      log,
      onFatal: (error) => this.#fail(error),
    };
    const app = await this.#host.load(appOptions);
    print(await banner({ url, app, keys: appOptions.keys, storage: storage.description }));
    loadedOnce(appOptions);
  }

  async #storage(): Promise<{ connectionString: string; description: string }> {
    const { storage } = this.#options;
    if (storage !== undefined) {
      return {
        connectionString: storage,
        description: `the account ${blobService(storage).accountName}`,
      };
    }
    this.#ended.signal.throwIfAborted();
    this.#azurite = this.#launchAzurite();
    const { connectionString, ports, exited } = await this.#azurite;
    void exited.then((output) => this.#fail(new Error(`Azurite ended unexpectedly.\n${output}`)));
    const where = `blob ${ports.blob}, queue ${ports.queue}, table ${ports.table}`;
    return { connectionString, description: `Azurite (${where}), data in ${this.#dataDir}` };
  }

  /** On the standard ports if they are free, where storage tools look. Never someone else's. */
  async #launchAzurite(): Promise<Azurite> {
    const common = { dataDir: this.#dataDir, appDir: this.#appDir };
    if (this.#options.port !== 0) {
      try {
        return await launchAzurite({ ...common, ports: STANDARD_PORTS });
      } catch (error) {
        if (!(error instanceof AzuritePortBusy)) throw error;
        log("information", `${error.message} This app's Azurite takes other ports.`);
      }
    }
    return launchAzurite({ ...common, ports: FREE_PORTS });
  }

  async #builds(): Promise<boolean> {
    return this.#options.build && Boolean((await readPackage(this.#appDir)).scripts?.build);
  }

  async #build(): Promise<void> {
    if (!(await this.#builds())) return;
    log("information", "Building…");
    await npm("The build", "run --silent build", this.#appDir, this.#ended.signal);
  }

  async #watch(loaded: Promise<AppOptions>): Promise<void> {
    const skipped = [...NOT_SOURCES, ...((await this.#builds()) ? BUILD_OUTPUT : [])];
    this.#unwatch = await watchSources({
      appDir: this.#appDir,
      skip: [this.#dataDir, ...skipped.map((name) => path.join(this.#appDir, name))],
      log,
      onChange: async (file) => this.#reload(file, await loaded),
    });
  }

  async #reload(file: string, appOptions: AppOptions): Promise<void> {
    log("information", `${file} changed.`);
    try {
      await this.#build();
      await this.#host.load(appOptions);
      log("information", "Reloaded.");
    } catch (error) {
      if (this.#ended.signal.aborted) return;
      log("error", `${messageOf(error)}\nThe previous version is still running.`);
    }
  }
}
