import type { IncomingMessage, ServerResponse } from "node:http";
import { serialize } from "cookie";
import type { Cookie, HttpData, NullableMap } from "./protocol.js";

/** Repeated names are joined with commas, as Azure's host joins them. */
export function joined(pairs: Iterable<[string, string]>, comma = ","): NullableMap {
  const map = new Map<string, { value: string }>();
  for (const [name, value] of pairs) {
    const earlier = map.get(name);
    map.set(name, { value: earlier ? `${earlier.value}${comma}${value}` : value });
  }
  return Object.fromEntries(map);
}

/** Azure's host reads a body only if it has a Content-Length, and never that of a GET or HEAD. */
export function hasSizedBody({ method, headers }: IncomingMessage): boolean {
  return Number(headers["content-length"]) > 0 && method !== "GET" && method !== "HEAD";
}

/** Reads the request to its end. Any other than a sized body, such as a chunked one, is dropped. */
export function readBody(request: IncomingMessage): Promise<Buffer | undefined> {
  const kept = hasSizedBody(request);
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    request.on("data", (chunk: Buffer) => kept && chunks.push(chunk));
    request.on("end", () => resolve(kept ? Buffer.concat(chunks.splice(0)) : undefined));
    request.on("error", reject);
  });
}

/** The host's own answer. Where Azure's has no body, pass no `text`. */
export function answer(response: ServerResponse, status: number, text?: string): void {
  if (response.writableEnded) return;
  if (response.headersSent) return void response.destroy();
  response.statusCode = status;
  if (text) {
    response.setHeader("content-type", "text/plain; charset=utf-8");
    response.setHeader("x-content-type-options", "nosniff");
  }
  response.end(text && `${text}\n`);
}

const FRAMING_HEADERS = ["content-length", "transfer-encoding", "connection"];

export function sendResponse(response: ServerResponse, http: HttpData | undefined): void {
  if (!http || response.headersSent) return answer(response, 204);
  response.statusCode = Number(http.statusCode ?? 200);
  for (const [name, value] of Object.entries(http.headers ?? {})) {
    if (!FRAMING_HEADERS.includes(name)) response.setHeader(name, value);
  }
  for (const cookie of http.cookies ?? []) response.appendHeader("set-cookie", setCookie(cookie));
  response.end(http.body?.bytes);
}

function setCookie(cookie: Cookie): string {
  const sameSite = { none: undefined, explicitNone: "none", lax: "lax", strict: "strict" } as const;
  return serialize(cookie.name, cookie.value, {
    domain: cookie.domain?.value,
    path: cookie.path?.value ?? "/",
    expires: cookie.expires && new Date(cookie.expires.value.seconds * 1000),
    maxAge: cookie.maxAge && Math.floor(cookie.maxAge.value),
    secure: cookie.secure?.value,
    httpOnly: cookie.httpOnly?.value,
    sameSite: sameSite[cookie.sameSite ?? "none"],
  });
}
