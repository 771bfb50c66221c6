/** Gives the routes a request, with the path that the caller sent. */
import type { HttpRequest } from "@azure/functions";
import type { Incoming } from "../shared/http/route.js";
import { streamsAreOn } from "./invocations.js";

/** `base` is the path before the route's parameters, `area` and `rest`. */
export function incomingOf(request: HttpRequest, base: string): Incoming {
  const read = async (): Promise<Uint8Array> => new Uint8Array(await request.arrayBuffer());
  return { method: request.method, url: urlOf(request, base), headers: request.headers, read };
}

/**
 * The host decodes the path and escapes it again. With streams the address is then exact, and a
 * body's fields can pose as parameters. Without, the parameters are exact, and the address has
 * `%41` both for an "A" and for those three characters.
 */
function urlOf(request: HttpRequest, base: string): URL {
  const url = new URL(request.url);
  const { area, rest = "" } = streamsAreOn() ? {} : request.params;
  const path = area
    ? `${base}/${area}/${rest.split("/").map(encodeURIComponent).join("/")}`
    : url.pathname;
  // `%2F` is the one escape that the host does not decode, so it has now been escaped twice.
  const exact = path.replace(/%252f/gi, "%2F");
  if (exact !== url.pathname) url.pathname = exact;
  return url;
}
