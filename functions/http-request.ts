/**
 * Recovers the request that the caller sent. What the host and `@azure/functions` give a handler
 * differs from it in two ways:
 *
 * - With `enableHttpStream`, the headers are read from a map that also holds the query and a JSON
 *   body's top-level fields. A field named `headers`, in any case, takes their place.
 * - The host decodes the path, and escapes it again in a way that depends on `enableHttpStream`.
 */
import { subscribe } from "node:diagnostics_channel";
import type { IncomingMessage } from "node:http";
import type { HttpRequest, InvocationContext } from "@azure/functions";
import type { Incoming } from "../shared/http/route.js";
import { hostRequestOf, interceptInvocations, type HostRequest } from "./invocations.js";

/** The headers of the requests that reached the library's own server, by invocation id. */
const streamedHeaders = new Map<string, NodeJS.Dict<string[]>>();
/** The app's other functions never collect their entries, so each goes with its request. */
const leftovers = new FinalizationRegistry((id: string) => streamedHeaders.delete(id));

function noteHeaders(message: unknown): void {
  const { request } = message as { request: IncomingMessage };
  const id = request.headers["x-ms-invocation-id"];
  if (typeof id !== "string") return;
  streamedHeaders.set(id, request.headersDistinct);
  leftovers.register(request, id);
}

/** Call it after these functions are registered. The app's other functions are left alone. */
export function prepareRequestsOf(functionNames: string[]): void {
  if (functionNames.length > 0 && interceptInvocations(functionNames))
    subscribe("http.server.request.start", noteHeaders);
}

/** `base` is the path before the route's parameters, `area` and `rest`. */
export function incomingOf(
  request: HttpRequest,
  { invocationId }: InvocationContext,
  base: string,
): Incoming {
  const sent = hostRequestOf(request);
  if (sent) return fromHost(sent, base);
  const streamed = streamedHeaders.get(invocationId);
  streamedHeaders.delete(invocationId);
  const headers = streamed
    ? new Map(Object.entries(streamed).map(([name, values = []]) => [name, values.join(",")]))
    : request.headers;
  const { area, rest } = streamed ? {} : request.params;
  const read = async (): Promise<Uint8Array> => new Uint8Array(await request.arrayBuffer());
  return { method: request.method, url: urlOf(request.url, base, area, rest), headers, read };
}

function fromHost(sent: HostRequest, base: string): Incoming {
  const headers = new Map<string, string>();
  for (const [name, { value }] of Object.entries(sent.nullableHeaders ?? {}))
    headers.set(name.toLowerCase(), value ?? "");
  const { area, rest } = sent.nullableParams ?? {};
  const url = urlOf(sent.url, base, area?.value ?? "", rest?.value ?? "");
  const { bytes, string } = sent.body ?? {};
  const read = (): Promise<Uint8Array> =>
    Promise.resolve(bytes ? new Uint8Array(bytes) : Buffer.from(string ?? ""));
  return { method: sent.method, url, headers, read };
}

/**
 * With streams the address is exact, and a body's fields can pose as parameters. Without, the
 * parameters are exact, and the address has `%41` both for an "A" and for those three characters.
 */
function urlOf(address: string, base: string, area = "", rest = ""): URL {
  const url = new URL(address);
  const path = area
    ? `${base}/${area}/${rest.split("/").map(encodeURIComponent).join("/")}`
    : url.pathname;
  // `%2F` is the one escape that the host does not decode, so it has now been escaped twice.
  const exact = path.replace(/%252f/gi, "%2F");
  if (exact !== url.pathname) url.pathname = exact;
  return url;
}
