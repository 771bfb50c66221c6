import { once } from "node:events";
import http, { type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { App, type AppOptions } from "./app.js";
import { answer } from "./http-messages.js";
import { type Log, messageOf } from "./log.js";
import { crossSiteRefusal } from "./origin.js";

export interface HostOptions {
  /** 0 is any free port. */
  port: number;
  /** Other sites whose pages may call the app. */
  allowedOrigins: string[];
  log: Log;
}

const MAX_URL_LENGTH = 8192;
/** How long running functions get to finish when the host is told to stop. A restart gives none. */
const STOP_GRACE_MS = 10_000;

/** A local Azure Functions host: one loopback port, and the app that currently answers on it. */
export class Host {
  readonly #options: HostOptions;
  readonly #server: http.Server;
  readonly #hurry = new AbortController();
  readonly #retiring = new Set<Promise<void>>();
  /** Wakes the requests that came while no app was loaded. */
  readonly #waiting: (() => void)[] = [];
  #app?: App;
  #stopping = false;

  constructor(options: HostOptions) {
    this.#options = options;
    const rules = {
      keepAliveTimeout: 130_000,
      maxHeaderSize: 32 * 1024 + MAX_URL_LENGTH,
      // Azure's host takes a control character in a header, which Node's strict parser refuses.
      insecureHTTPParser: true,
    };
    this.#server = http.createServer(rules, (request, response) => {
      this.#handle(request, response).catch((error: unknown) => {
        if (!request.socket.destroyed) options.log("error", `Cannot answer: ${messageOf(error)}`);
        answer(response, 500);
      });
    });
  }

  /** Opens the port and returns the origin. Requests wait until an app is loaded. */
  async listen(): Promise<string> {
    const { port } = this.#options;
    try {
      await once(this.#server.listen({ port, host: "127.0.0.1", backlog: 4096 }), "listening");
    } catch (cause) {
      const busy = (cause as NodeJS.ErrnoException).code === "EADDRINUSE";
      const problem = busy
        ? "is in use by another program"
        : `is closed to us (${messageOf(cause)})`;
      throw new Error(`Port ${port} ${problem}. Choose another with --port.`, { cause });
    }
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  /** Loads the app afresh and retires the previous version. If that throws, the previous stays. */
  async load(options: AppOptions): Promise<App> {
    const app: App = await App.load(options, () => this.#startAgain(app, options));
    if (this.#stopping) {
      await app.stop(0, this.#hurry.signal);
      throw new Error("The host is stopping.");
    }
    this.#retire(0);
    this.#app = app;
    app.listen();
    for (const wake of this.#waiting.splice(0)) wake();
    return app;
  }

  async stop(): Promise<void> {
    this.#stopping = true;
    this.#server.close();
    this.#retire(STOP_GRACE_MS);
    for (const wake of this.#waiting.splice(0)) wake();
    await Promise.all(this.#retiring);
    this.#server.closeAllConnections();
  }

  /** Makes `stop` give up waiting for running functions. */
  hurry(): void {
    this.#hurry.abort();
  }

  /** Azure's host exits when its worker keeps crashing, and the platform starts a new host. */
  #startAgain(app: App, options: AppOptions): void {
    if (app !== this.#app) return;
    const text = "The worker keeps crashing, so Azure's host would exit. Starting the app afresh.";
    this.#options.log("error", text);
    this.#retire(0);
    this.load(options).catch(options.onFatal);
  }

  #retire(graceMs: number): void {
    const stopped = this.#app?.stop(graceMs, this.#hurry.signal).then(() => {
      this.#retiring.delete(stopped!);
    });
    if (stopped) this.#retiring.add(stopped);
    this.#app = undefined;
  }

  async #handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method = "", url = "", headers } = request;
    const { allowedOrigins } = this.#options;
    const refusal = crossSiteRefusal(method, headers, allowedOrigins);
    if (refusal) return answer(response, 403, refusal);
    if (headers["content-length"] && headers["transfer-encoding"]) {
      response.setHeader("connection", "close");
      return answer(response, 400, "A request has a Content-Length or is chunked, but not both.");
    }

    if (headers.origin && allowedOrigins.includes(headers.origin)) {
      response.setHeader("access-control-allow-origin", headers.origin);
      response.setHeader("access-control-expose-headers", "*");
      response.setHeader("vary", "Origin");
      const wanted = headers["access-control-request-method"];
      if (method === "OPTIONS" && wanted) {
        response.setHeader("access-control-allow-methods", wanted);
        response.setHeader(
          "access-control-allow-headers",
          headers["access-control-request-headers"] ?? "",
        );
        return answer(response, 204);
      }
    }

    if (url.length > MAX_URL_LENGTH) {
      return answer(response, 414, `A URL may have at most ${MAX_URL_LENGTH} characters.`);
    }
    const parsed = url.startsWith("/") && URL.parse(`http://${headers.host}${url}`);
    if (!parsed) return answer(response, 400, "The request's URL cannot be read.");
    if (!this.#app && !this.#stopping) await new Promise<void>((wake) => this.#waiting.push(wake));
    if (this.#app) return this.#app.handle(parsed, request, response);
    response.setHeader("connection", "close");
    answer(response, 503, "The host is stopping.");
  }
}
