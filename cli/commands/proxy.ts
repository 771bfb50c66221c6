/** Node's own `fetch` ignores the proxy that the environment names. */
import { isLoopback } from "../../shared/base/loopback.js";

/** Whether a request to `url` may go through a proxy. `NO_PROXY` can still rule that out. */
export function mayUseProxy(url: string): boolean {
  const isSet = Object.entries(process.env).some(
    ([name, value]) => /^https?_proxy$/i.test(name) && value,
  );
  return isSet && !isLoopback(URL.parse(url)?.hostname ?? "");
}

/** People often leave out the scheme, as curl lets them. */
function proxyUrl(name: string): string | undefined {
  return (process.env[name] || process.env[name.toUpperCase()])?.replace(
    /^(?!\w+:\/\/)(?=.)/,
    "http://",
  );
}

/** Whether the proxy turned the request away, as it does for a wrong password or a blocked host. */
export function isProxyRefusal({ message }: Error): boolean {
  return /Proxy response \(4\d\d\)/.test(message);
}

/** A `fetch` that honours `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. */
export async function fetchWithProxy(): Promise<typeof fetch> {
  const undici = await import("undici");
  try {
    const dispatcher = new undici.EnvHttpProxyAgent({
      httpProxy: proxyUrl("http_proxy"),
      httpsProxy: proxyUrl("https_proxy"),
    });
    return ((url: URL, init: object) => undici.fetch(url, { ...init, dispatcher })) as typeof fetch;
  } catch {
    // The cause is left out, since it quotes the URL, which may hold a password.
    throw new TypeError("HTTPS_PROXY and HTTP_PROXY must be URLs, such as http://proxy:8080.");
  }
}
