/** One POST to a receiver: guarded, never redirected, and with a bounded reply. */
import http from "node:http";
import https from "node:https";
import { RequestFilteringHttpAgent, RequestFilteringHttpsAgent } from "request-filtering-agent";
import { AZURE_PLATFORM_ADDRESS, PRIVATE_ADDRESS } from "./addresses.js";

const REPLY_BYTES = 4096;

/** The status is the answer, so a body that is slow to follow it is cut short. */
const BODY_PATIENCE_MS = 1000;

const pooling = {
  // Azure rations outbound ports, so sockets are reused, but not past a server's usual 5 s.
  keepAlive: true,
  timeout: 4000,
  // Node drops an address for the next after as little as 250 ms. A distant receiver's IPv4 address
  // needs longer, and its IPv6 address is of no use where there is no route to it.
  autoSelectFamilyAttemptTimeout: 2500,
};
const guard = { ...pooling, denyIPAddressList: [AZURE_PLATFORM_ADDRESS] };

const plain = {
  request: http.request,
  open: new http.Agent(pooling),
  guarded: new RequestFilteringHttpAgent(guard),
};
const secure = {
  request: https.request,
  open: new https.Agent(pooling),
  guarded: new RequestFilteringHttpsAgent(guard),
};

export interface Post {
  url: URL;
  headers: Record<string, string>;
  body: Uint8Array;
  allowPrivate: boolean;
  signal: AbortSignal;
}

export interface Answer {
  status: number;
  retryAfter: string | undefined;
  /** The start of the body. */
  text: string;
}

/** Throws, with a message that is the same for every job, when no status arrives. */
export async function post({ url, headers, body, allowPrivate, signal }: Post): Promise<Answer> {
  const { request, open, guarded } = url.protocol === "https:" ? secure : plain;
  const options = { method: "POST", headers, agent: allowPrivate ? open : guarded, signal };
  const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
    request(url, options, resolve)
      .on("error", (error) => reject(new Error(describeFailure(error))))
      // After a 101, Node closes the request with neither a response nor an error.
      .on("close", () => reject(new Error(describeFailure({ code: "ECONNRESET" }))))
      .end(body);
  });
  const { statusCode: status = 0, headers: replied } = response;
  return { status, retryAfter: replied["retry-after"], text: await readStart(response) };
}

function readStart(response: http.IncomingMessage): Promise<string> {
  return new Promise((resolve) => {
    const parts: Buffer[] = [];
    let size = 0;
    const timer = setTimeout(() => response.destroy(), BODY_PATIENCE_MS);
    response.on("data", (part: Buffer) => {
      parts.push(part);
      if ((size += part.length) > REPLY_BYTES) response.destroy();
    });
    response.on("close", () => {
      clearTimeout(timer);
      const start = Buffer.concat(parts).subarray(0, REPLY_BYTES);
      // As a stream, a character that the cut splits is left out.
      resolve(new TextDecoder().decode(start, { stream: true }));
    });
  });
}

const CAUSES: Record<string, string> = {
  ECONNREFUSED: "it refused the connection",
  ECONNRESET: "it closed the connection before it answered",
  ENOTFOUND: "its name is not in DNS",
  EAI_AGAIN: "DNS did not answer",
  ETIMEDOUT: "the connection timed out",
  EPROTO: "the TLS handshake failed",
};

/** Node's own messages hold addresses and ports, which differ from one attempt to the next. */
export function describeFailure(error: { code?: string; message?: string }): string {
  // Timing alone decides which of the two a hang-up gives, and one outage should be one error.
  const code = error.code === "EPIPE" ? "ECONNRESET" : error.code;
  // The guard's errors have no code or class of their own.
  if (!code && error.message?.includes("is not allowed"))
    return `The receiver's host ${PRIVATE_ADDRESS}`;
  const other = /CERT|SIGNATURE/.test(code ?? "") ? "its certificate is not trusted" : undefined;
  const cause = CAUSES[code ?? ""] ?? other ?? "the request failed";
  return `Could not reach the receiver: ${cause}${code ? ` (${code})` : ""}.`;
}
