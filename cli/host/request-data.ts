/** What Azure's host makes of a request before the worker sees it. */
import { isUtf8 } from "node:buffer";
import type { IncomingMessage } from "node:http";
import { joined } from "./http-messages.js";
import type { TypedData } from "./protocol.js";
import { withFieldsOf } from "./queue-messages.js";
import { type RouteParams, splitPath } from "./route-template.js";

type Pairs = [name: string, value: string][];

/** The headers, with their values read as UTF-8; undefined if one is not UTF-8, or has a NUL. */
export function readHeaders({ rawHeaders }: IncomingMessage): Pairs | undefined {
  const pairs: Pairs = [];
  for (let i = 0; i < rawHeaders.length; i += 2) {
    const bytes = Buffer.from(rawHeaders[i + 1]!, "latin1");
    if (!isUtf8(bytes) || bytes.includes(0)) return undefined;
    pairs.push([rawHeaders[i]!.toLowerCase(), bytes.toString()]);
  }
  return pairs;
}

/** The decoded path with every `%` escaped, as it is with streams: `a%2Fb` becomes `a%252Fb`. */
export function streamedPath({ pathname }: URL): string {
  return encodeURI(`/${splitPath(pathname).join("/")}`).replace(/[?#]/g, encodeURIComponent);
}

/** Without streams, what looks like an escape is not escaped again: `a%2541` becomes `a%41`. */
export function bufferedPath(url: URL): string {
  return streamedPath(url).replace(/%25(?=[\da-f]{2})/gi, "%");
}

/**
 * One map of a JSON body's top-level fields, the query and the route's parameters. Later ones win,
 * whatever their case. `Query` and `Headers` are added only if none of those has the name.
 */
export function bindingData(
  request: { url: URL; params: RouteParams; headers: Pairs },
  body: Buffer | undefined,
): Record<string, TypedData> {
  const { url, params, headers } = request;
  const query = valuesOf(url.searchParams);
  const named = Object.entries(query).filter(([name]) => name.toLowerCase() !== "code");
  let data = withFieldsOf(body?.toString() ?? "", {});
  data = withFieldsOf(JSON.stringify(Object.fromEntries(named)), data);
  data = withFieldsOf(JSON.stringify(params), data);

  const taken = new Set(Object.keys(data).map((name) => name.toLowerCase()));
  if (!taken.has("query")) data.Query = { json: JSON.stringify(query) };
  if (!taken.has("headers")) data.Headers = { json: JSON.stringify(valuesOf(headers, ", ")) };
  return data;
}

function valuesOf(pairs: Iterable<[string, string]>, comma?: string): Record<string, string> {
  const entries = Object.entries(joined(pairs, comma));
  return Object.fromEntries(entries.map(([name, { value }]) => [name, value]));
}
