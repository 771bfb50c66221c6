import http from "node:http";
import https from "node:https";
import { isLoopback } from "../../base/loopback.js";
import type { Endpoint } from "./connection.js";
import type { TokenCredential } from "./credential.js";
import { hasCode } from "./failure.js";
import { Requests, type RequestListener } from "./requests.js";

/** What an SDK client needs to reach one service. */
export interface Link {
  /** With the shared access signature, if there is one. */
  url: string;
  sharedKey: { account: string; key: string } | undefined;
  token: TokenCredential | undefined;
  agent: http.Agent | undefined;
  requests: Requests;
}

/** Azure's load balancers drop an idle connection without a word, and its next request hangs. */
const IDLE_SOCKET_MS = 30_000;

export function createLink(
  endpoint: Endpoint,
  token: TokenCredential | undefined,
  onRequest: RequestListener | undefined,
): Link {
  const { url, access } = endpoint;
  const { protocol, hostname } = new URL(url);
  // Given no agent, the SDK uses the proxy that the environment names, even for loopback.
  const isProxied =
    !isLoopback(hostname) &&
    Object.entries(process.env).some(
      ([name, value]) => /^(https?|all)_proxy$/i.test(name) && value,
    );
  const { Agent } = protocol === "https:" ? https : http;
  return {
    url: access.type === "sas" ? `${url}?${access.token}` : url,
    sharedKey: access.type === "key" ? access : undefined,
    token,
    agent: isProxied ? undefined : new Agent({ keepAlive: true, timeout: IDLE_SOCKET_MS }),
    requests: new Requests(endpoint, onRequest),
  };
}

/**
 * Wraps writes so that one that fails with `missingCode` creates its table, container or queue and
 * is sent again. Writes that were under way together share one creation.
 */
export function creatingOn(
  missingCode: string,
  create: () => Promise<unknown>,
): <T>(write: () => Promise<T>) => Promise<T> {
  let creation: Promise<unknown> | undefined;
  let creations = 0;
  return async (write) => {
    const before = creations;
    try {
      return await write();
    } catch (error) {
      if (!hasCode(error, missingCode)) throw error;
    }
    if (creations === before) {
      await (creation ??= create()
        .then(() => creations++)
        .finally(() => (creation = undefined)));
    }
    return write();
  };
}
