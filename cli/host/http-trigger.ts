import { randomUUID } from "node:crypto";
import http, { type ClientRequest, type IncomingMessage, type ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import type { HttpFunction } from "./functions.js";
import { answer, hasSizedBody, joined, readBody, sendResponse } from "./http-messages.js";
import { type Keys, offeredKey } from "./keys.js";
import { bindingData, bufferedPath, readHeaders, streamedPath } from "./request-data.js";
import { type RouteParams, splitPath } from "./route-template.js";
import type { Invocation, Runtime } from "./runtime.js";
import { type Env, isOn, setting } from "./settings.js";

const DEFAULT_BODY_LIMIT = 100 * 1024 * 1024;
/** Azure's front end answers 502 after this long, and the function goes on. */
const GATEWAY_TIMEOUT_MS = 230_000;
const HOME_PAGE = "<!doctype html><title>Functions host</title><p>The function app is running.\n";

interface Call {
  fn: HttpFunction;
  params: RouteParams;
  url: URL;
  headers: [name: string, value: string][];
  request: IncomingMessage;
  response: ServerResponse;
}

/** Routes requests to HTTP functions. */
export class HttpTrigger {
  readonly #functions: HttpFunction[];
  readonly #runtime: Runtime;
  readonly #keys?: Keys;
  readonly #bodyLimit: number;
  readonly #homePage: boolean;

  constructor(functions: HttpFunction[], runtime: Runtime, env: Env, keys?: Keys) {
    this.#functions = functions;
    this.#runtime = runtime;
    this.#keys = keys;
    this.#bodyLimit =
      Number(setting(env, "FUNCTIONS_REQUEST_BODY_SIZE_LIMIT")) || DEFAULT_BODY_LIMIT;
    this.#homePage = !isOn(setting(env, "AzureWebJobsDisableHomepage"));
  }

  async handle(url: URL, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const headers = readHeaders(request);
    if (!headers) return answer(response, 400);
    const found = findRoute(this.#functions, request.method!, url.pathname);
    if (!found) {
      if (url.pathname !== "/") return answer(response, 404);
      if (!this.#homePage) return answer(response, 204);
      return void response.setHeader("content-type", "text/html").end(HOME_PAGE);
    }
    if (this.#keys?.opens(found.fn, offeredKey(url, request)) === false)
      return answer(response, 401);
    if (Number(request.headers["content-length"]) > this.#bodyLimit) {
      return answer(response, 413, `A request body may have at most ${this.#bodyLimit} bytes.`);
    }

    const gateway = setTimeout(
      () => response.headersSent || answer(response, 502),
      GATEWAY_TIMEOUT_MS,
    );
    try {
      const call = { ...found, url, headers, request, response };
      const { httpPort } = await this.#runtime.ready();
      await (httpPort ? this.#stream(call) : this.#buffer(call));
    } finally {
      clearTimeout(gateway);
    }
  }

  async #buffer(call: Call): Promise<void> {
    const { fn, params, url, headers, request, response } = call;
    const bytes = await readBody(request);
    const outcome = await this.#runtime.run(fn, {
      ...traceOf(request),
      data: {
        http: {
          method: request.method,
          url: url.origin + bufferedPath(url) + url.search,
          nullableHeaders: joined(headers),
          nullableQuery: joined(url.searchParams),
          nullableParams: joined(Object.entries(params)),
          body: bytes && { bytes },
        },
      },
      metadata: fn.outputs.length > 0 ? bindingData(call, bytes) : undefined,
    });
    if (!outcome.ok) return answer(response, 500);
    const { returnValue, outputData } = outcome.response;
    const output =
      fn.responseBinding === "$return"
        ? returnValue
        : outputData?.find(({ name }) => name === fn.responseBinding)?.data;
    sendResponse(response, output?.http);
  }

  /**
   * With `enableHttpStream`, the request is forwarded to the library's own server in the worker.
   * As on Azure's host, the function is invoked even if that fails, and an invocation that ends
   * with no reply leaves the caller waiting.
   */
  async #stream(call: Call): Promise<void> {
    const { fn, request, response } = call;
    const closed = new Promise((resolve) => response.once("close", resolve));
    const body = hasSizedBody(request) ? await readBody(request) : undefined;
    // The worker may have been replaced while the body was read.
    const { httpPort } = await this.#runtime.ready();
    const id = randomUUID();
    const [unfit] = call.headers.find(([, value]) => /[^\t -~]/.test(value)) ?? [];
    if (unfit) {
      const why = `Its header ${unfit} is not printable ASCII`;
      this.#runtime.log("warning", `A request is not forwarded, as on Azure. ${why}.`, fn.name);
    }
    const upstream = unfit ? undefined : forward(call, httpPort!, id, body);
    const relayed = upstream && relay(upstream, response);

    await this.#runtime.run(fn, {
      ...traceOf(request),
      id,
      data: { http: {} },
      metadata: bindingData(call, body),
    });
    await Promise.race([relayed, closed]);
    answer(response, 500);
    upstream?.destroy();
    request.resume();
  }
}

/** A caller's own `x-ms-invocation-id` is kept, so the library never finds that request. */
function forward({ url, request }: Call, port: number, id: string, body?: Buffer): ClientRequest {
  const upstream = http.request({
    host: "127.0.0.1",
    port,
    agent: false,
    method: request.method,
    path: streamedPath(url) + url.search,
    headers: {
      "x-ms-invocation-id": id,
      ...(!request.headers["transfer-encoding"] && { "content-length": 0 }),
      ...request.headers,
      host: `localhost:${port}`,
      "x-forwarded-for": request.socket.remoteAddress ?? "",
      "x-forwarded-host": url.host,
      "x-forwarded-proto": "http",
    },
  });
  if (body) return upstream.end(body);
  upstream.flushHeaders();
  return request.on("error", () => upstream.destroy()).pipe(upstream);
}

/** Passes the reply on. Resolves when that has ended, well or not. */
function relay(upstream: ClientRequest, response: ServerResponse): Promise<void> {
  return new Promise((resolve) => {
    upstream.on("error", () => resolve());
    upstream.on("response", (reply) => {
      const { connection, "x-ms-invocation-id": id, ...headers } = reply.headers;
      if (response.headersSent) return resolve();
      response.writeHead(reply.statusCode!, headers);
      pipeline(reply, response).then(resolve, () => resolve());
    });
  });
}

/** The first function, in name order, whose route and method both match. */
export function findRoute(
  functions: HttpFunction[],
  method: string,
  pathname: string,
): { fn: HttpFunction; params: RouteParams } | undefined {
  const segments = splitPath(pathname);
  for (const fn of functions) {
    if (fn.methods.length > 0 && !fn.methods.includes(method)) continue;
    const params = fn.match(segments);
    if (params) return { fn, params };
  }
  return undefined;
}

function traceOf({ headers }: IncomingMessage): Pick<Invocation, "traceParent" | "traceState"> {
  return {
    traceParent: headers.traceparent?.toString(),
    traceState: headers.tracestate?.toString(),
  };
}
