/** Sends a request that is already in its wire format. It is not repeated, and its reply is not parsed. */
import { authorizeRequestOnTenantChallenge } from "@azure/core-client";
import {
  bearerTokenAuthenticationPolicy,
  createDefaultHttpClient,
  createHttpHeaders,
  createPipelineRequest,
  proxyPolicy,
  type PipelinePolicy,
  type PipelineResponse,
  type SendRequest,
} from "@azure/core-rest-pipeline";
import { directTo, type Carrier } from "./http-client.js";
import type { Link, SharedKey } from "./link.js";
import type { Attempt } from "./requests.js";
import { readError, type WireRequest } from "./wire.js";

const TOKEN_SCOPE = "https://storage.azure.com/.default";

export type Sender = (request: WireRequest) => (attempt: Attempt) => Promise<PipelineResponse>;

/** A proxy is left to the SDK's client, so that one set of rules holds for all three services. */
function throughProxy(): Carrier {
  const client = createDefaultHttpClient();
  const proxy = proxyPolicy();
  return (request, { abortSignal }) => {
    request.abortSignal = abortSignal;
    request.allowInsecureConnection = true;
    return proxy.sendRequest(request, (next) => client.sendRequest(next));
  };
}

/** `signWith` gives the service's own way to sign a request with the account's key. */
export function createSender(
  { url, sharedKey, token, isProxied, requests }: Link,
  apiVersion: string,
  signWith: (key: SharedKey) => PipelinePolicy,
): Sender {
  const { origin, pathname, search } = new URL(url);
  const serviceUrl = origin + pathname.replace(/\/$/, "");
  const signature = search.slice(1);
  const carry = isProxied ? throughProxy() : directTo(origin, requests.width);
  const challengeCallbacks = { authorizeRequestOnChallenge: authorizeRequestOnTenantChallenge };
  const authorization = sharedKey
    ? signWith(sharedKey)
    : token &&
      bearerTokenAuthenticationPolicy({
        credential: token,
        scopes: TOKEN_SCOPE,
        challengeCallbacks,
      });

  return ({ method, path, headers, etag, body }) =>
    async (attempt) => {
      const query = signature ? (path.includes("?") ? "&" : "?") + signature : "";
      const request = createPipelineRequest({
        url: serviceUrl + path + query,
        method,
        headers: createHttpHeaders(headers),
        body,
      });
      request.headers.set("x-ms-version", apiVersion);
      if (etag) request.headers.set("If-Match", etag);
      const send: SendRequest = (signed) => carry(signed, attempt);
      const reply = await (authorization?.sendRequest(request, send) ?? send(request));
      if (reply.status < 300) return reply;
      throw readError(reply.status, reply.bodyAsText ?? "", reply.headers.get("x-ms-error-code"));
    };
}
