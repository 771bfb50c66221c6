import { parseJson, randomToken, stringifyJson } from "../base/bigint-json.js";
import { LONGEST_TIMEOUT_MS } from "../base/clock.js";
import { describeError } from "../base/describe-error.js";
import { isTransient, QuaysideError } from "./error.js";
import { backoffSeconds, now, sleep } from "./time.js";

export interface ClientOptions {
  /** The app's origin, such as `https://shop.azurewebsites.net`. */
  url: string | URL;
  /** A function key of the role in use, or the app's host key. */
  key?: string;
  /** The `routePrefix` that the app passed to `register`. */
  routePrefix?: string;
  /** `extensions.http.routePrefix` in the app's host.json, which may be empty. Default "api". */
  hostPrefix?: string;
  /** How long to keep retrying a request that failed for a passing reason. Default 30. */
  retrySeconds?: number;
  /** How long one try may take, on top of any long poll. Default 100. */
  requestTimeoutSeconds?: number;
  /** Called before each retry. A throw ends the request with that error. */
  onRetry?: (error: QuaysideError) => void;
  /** Replaces the global `fetch`. */
  fetch?: typeof fetch;
}

export interface ApiRequest {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** Segments under the API's root. They are escaped here. */
  path: string[];
  /** A value that is `null` or `undefined` is left out. */
  query?: Record<string, string | number | boolean | null | undefined>;
  headers?: Record<string, string>;
  json?: unknown;
  body?: Body;
  /** Returns a successful reply as bytes instead of parsing it. */
  raw?: boolean;
  /** Tells the server which try this is, so that a retry never replaces a newer debounced send. */
  mayDebounce?: boolean;
  /** Called before each retry. */
  onRetry?: (error: QuaysideError) => void;
  /** How long the server may hold the request before it answers. */
  holdSeconds?: number;
  retrySeconds?: number;
  timeoutSeconds?: number;
  signal?: AbortSignal;
}

export interface Body {
  bytes: Uint8Array<ArrayBuffer>;
  contentType: string;
}

/** Makes a request and returns its JSON reply. It may be repeated, so it must be idempotent. */
export type Transport = <Reply>(request: ApiRequest) => Promise<Reply>;

/** Below this size, compressing costs more time than it saves. */
const GZIP_FROM_BYTES = 16 * 1024;

export function textBody(text: string, contentType = "application/json"): Body {
  return { bytes: new TextEncoder().encode(text), contentType };
}

/** Asks the server to hold the request until its job has ended. `Prefer: wait` takes whole seconds. */
export function held(request: ApiRequest, seconds: number): ApiRequest {
  const holdSeconds = Math.floor(seconds);
  const headers = { ...request.headers, prefer: `wait=${holdSeconds}` };
  return holdSeconds > 0 ? { ...request, headers, holdSeconds } : request;
}

export function createTransport(options: ClientOptions): Transport {
  const root = apiRoot(options);
  const key = options.key?.trim();
  // Checked here because the error that `fetch` would throw quotes the key.
  if (key && !/^[!-~]+$/.test(key))
    throw new TypeError("The key holds a character that no key has.");

  const noCache = uncached(root);
  let client: string | undefined;
  let sends = 0;

  return async <Reply>(request: ApiRequest): Promise<Reply> => {
    const began = now();
    const send =
      request.mayDebounce && `client=${(client ??= randomToken().slice(0, 16))}, number=${++sends}`;
    const url = new URL(request.path.map(escapeSegment).join("/"), root);
    for (const [name, value] of Object.entries(request.query ?? {})) {
      if (value !== undefined && value !== null) url.searchParams.set(name, String(value));
    }
    const headers = new Headers(request.headers);
    if (key) headers.set("x-functions-key", key);
    const content =
      request.json === undefined ? request.body : textBody(stringifyJson(request.json));
    const body = content && (await encode(content, headers));
    const timeout =
      request.timeoutSeconds ?? (options.requestTimeoutSeconds ?? 100) + (request.holdSeconds ?? 0);

    let deadline: number | undefined;
    for (let attempt = 1; ; attempt++) {
      if (send)
        headers.set(
          "quayside-send",
          attempt > 1 ? `${send}, age=${(now() - began).toFixed(3)}` : send,
        );
      // A redirect is not followed, since it would carry the key to another site.
      const init: RequestInit = {
        ...noCache,
        method: request.method,
        headers,
        body,
        redirect: "manual",
      };
      try {
        const reply = await exchange(options.fetch ?? fetch, url, init, timeout, request.signal);
        if (request.raw && reply.response.ok) return reply.bytes as Reply;
        return interpret(url, reply.response, new TextDecoder().decode(reply.bytes)) as Reply;
      } catch (error) {
        deadline ??= now() + (request.retrySeconds ?? options.retrySeconds ?? 30);
        if (!isTransient(error)) throw error;
        const delay = Math.max(backoffSeconds(attempt), error.retryAfterSeconds ?? 0);
        if (now() + (error.retryAfterSeconds ?? 0) >= deadline) throw error;
        options.onRetry?.(error);
        request.onRetry?.(error);
        await sleep(Math.min(delay, deadline - now()), request.signal);
      }
    }
  };
}

function apiRoot({ url, hostPrefix, routePrefix = "" }: ClientOptions): URL {
  let root: URL | undefined;
  try {
    root = new URL(url);
  } catch {
    // Reported below, without the text, which may hold a key.
  }
  if (!root || !/^https?:$/.test(root.protocol) || root.search || root.username || root.password) {
    throw new TypeError(
      "The URL must be the app's origin, such as https://shop.azurewebsites.net, with no key in it.",
    );
  }
  hostPrefix ??= root.pathname.split("/").includes("api") ? "" : "api";
  root.pathname = `/${root.pathname}/${hostPrefix}/${routePrefix}/`.replace(/\/+/g, "/");
  return root;
}

function escapeSegment(segment: string): string {
  // URLs resolve these three, escaped or not, which would aim the request at another route.
  if (typeof segment !== "string" || /^\.{0,2}$/.test(segment)) {
    throw new TypeError(`${JSON.stringify(segment)} is not a valid name or id.`);
  }
  return encodeURIComponent(segment);
}

/** Always whole bytes, never a stream: the Functions host drops a body of unknown length. */
async function encode({ bytes, contentType }: Body, headers: Headers): Promise<Body["bytes"]> {
  headers.set("content-type", contentType);
  const packed = bytes.length < GZIP_FROM_BYTES ? bytes : await gzip(bytes).catch(() => bytes);
  if (packed.length >= bytes.length) return bytes;
  headers.set("content-encoding", "gzip");
  return packed;
}

/** Rejects where the runtime cannot compress, as on Vercel's Edge. */
async function gzip(bytes: Body["bytes"]): Promise<Body["bytes"]> {
  const stream = new Blob([bytes]).stream().pipeThrough(new CompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * Next.js 14 keeps each reply, whatever its headers say, unless the request says otherwise. Older
 * Cloudflare Workers throw at that option.
 */
function uncached(url: URL): RequestInit {
  const init = { cache: "no-store" } as RequestInit;
  try {
    new Request(url, init);
    return init;
  } catch {
    return {};
  }
}

async function exchange(
  send: typeof fetch,
  url: URL,
  init: RequestInit,
  timeoutSeconds: number,
  signal: AbortSignal | undefined,
): Promise<{ response: Response; bytes: Uint8Array }> {
  signal?.throwIfAborted();
  const controller = new AbortController();
  const abort = (): void => controller.abort();
  const timer = setTimeout(abort, Math.min(timeoutSeconds * 1000, LONGEST_TIMEOUT_MS));
  signal?.addEventListener("abort", abort);
  try {
    const response = await send(url, { ...init, signal: controller.signal });
    return { response, bytes: new Uint8Array(await response.arrayBuffer()) };
  } catch (error) {
    signal?.throwIfAborted();
    // With this throw, Next.js stops building a page that it must render for each request.
    if (error instanceof Error && "digest" in error) throw error;
    if (controller.signal.aborted) {
      const message = `${url.origin} did not answer within ${timeoutSeconds} s.`;
      throw new QuaysideError("request_timeout", message);
    }
    const cause = (error as Error).cause ?? error;
    throw new QuaysideError(
      "network_error",
      `Cannot reach ${url.origin}: ${describeError(cause)}.`,
      {
        cause,
      },
    );
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

function interpret(url: URL, { ok, status, headers }: Response, text: string): unknown {
  let reply: { code?: unknown; detail?: unknown; jobs?: unknown } | undefined;
  try {
    reply = parseJson(ok && !text ? "{}" : text) as typeof reply;
  } catch {
    // The host and gateways answer with HTML or nothing.
  }
  // A batch whose items were all refused is a 422 that still lists them.
  if (reply && (ok || (status === 422 && Array.isArray(reply.jobs)))) return reply;

  const details = { status, retryAfterSeconds: Number(headers.get("retry-after")) || undefined };
  if (typeof reply?.code === "string" && typeof reply.detail === "string") {
    throw new QuaysideError(reply.code, reply.detail, details);
  }
  if (status === 401 || status === 403) {
    const message = `${url.origin} answered ${status}: the key is missing, wrong, or another role's.`;
    throw new QuaysideError("unauthorized", message, details);
  }
  const advice = status < 405 ? " Check the URL, the route prefix and the roles it serves." : "";
  throw new QuaysideError(
    "unexpected_reply",
    `${url.origin}${url.pathname} answered ${status}, and not as Quayside does.${advice}`,
    details,
  );
}
