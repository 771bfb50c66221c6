import http from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { onLoopback } from "./listen.js";

export type Service = "table" | "queue" | "blob";

export interface ProxiedRequest {
  service: Service;
  /** Named as the store names it to `onRequest`: "transaction", "send", "put" and so on. */
  operation: string;
  method: string;
  url: string;
  headers: http.IncomingHttpHeaders;
  body: Buffer;
}

export type Fault =
  /** Forwards the request and returns the reply. */
  | "pass"
  /** Answers 503 ServerBusy without forwarding. */
  | "503"
  /** Forwards the request, then resets the connection in place of the reply. */
  | "drop"
  /** Forwards the request, then closes the connection halfway through the reply's body. */
  | "truncate"
  /** Forwards the request, then falls silent halfway through the reply's body. */
  | "stall"
  /** Neither forwards nor answers. */
  | "hang"
  /** Resets the connection without forwarding. */
  | "refuse"
  /** Answers with this error without forwarding. */
  | { status: number; code: string }
  /** Passes, as slowly as a link of this speed would. */
  | { bytesPerSecond: number };

/** A rule that takes its time holds the request back meanwhile. */
export type Rule = (request: ProxiedRequest) => Fault | Promise<Fault>;

export type FaultProxy = Awaited<ReturnType<typeof startFaultProxy>>;

const SERVICES: Service[] = ["table", "queue", "blob"];

/** A loopback proxy before the three services of an Azurite, which counts and breaks requests. */
export async function startFaultProxy(azurite: { connectionString: string }) {
  const agent = new http.Agent({ keepAlive: true, timeout: 2000 });
  const servers: http.Server[] = [];
  const proxy = {
    /** Azurite's connection string, pointed at the proxy. */
    connectionString: azurite.connectionString,
    /** Requests received, as in `counts.table.transaction`. */
    counts: { table: {}, queue: {}, blob: {} },
    /** Requests received by one service, or by all. */
    total: (service?: Service) =>
      (service ? [service] : SERVICES)
        .flatMap((name) => Object.values(proxy.counts[name]))
        .reduce((sum, count) => sum + count, 0),
    resetCounts() {
      for (const service of SERVICES) proxy.counts[service] = {};
    },
    /** Decides each request's fate. */
    rule: (() => "pass") as Rule,
    async stop() {
      const closed = servers.map((server) => new Promise((resolve) => server.close(resolve)));
      for (const server of servers) server.closeAllConnections();
      await Promise.all(closed);
      agent.destroy();
    },
  };

  for (const service of SERVICES) {
    const endpoint = new RegExp(`(${service}Endpoint=http://127\\.0\\.0\\.1:)(\\d+)`, "i");
    const port = Number(endpoint.exec(azurite.connectionString)?.[2]);
    if (!port) throw new Error(`The connection string has no ${service} endpoint on loopback.`);

    const server = http.createServer({ keepAliveTimeout: 60_000 }, async (incoming, response) => {
      const body = await buffer(incoming).catch(() => undefined);
      if (!body) return;
      const { method = "", url = "", headers } = incoming;
      const operation = nameOperation(service, method, url, headers);
      const request = { service, operation, method, url, headers, body };
      proxy.counts[service][operation] = (proxy.counts[service][operation] ?? 0) + 1;
      const fault = await proxy.rule(request);
      await answer(fault, request, response, () => forward(request, port, agent)).catch(() =>
        response.destroy(),
      );
    });
    servers.push(server);
    const own = await onLoopback(server);
    proxy.connectionString = proxy.connectionString.replace(endpoint, (_, head) => head + own);
  }
  return proxy;
}

interface Reply {
  status: number;
  headers: http.OutgoingHttpHeaders;
  body: Buffer;
}

async function answer(
  fault: Fault,
  request: ProxiedRequest,
  response: http.ServerResponse,
  pass: () => Promise<Reply>,
) {
  if (fault === "hang") return;
  if (fault === "drop") await pass();
  if (fault === "drop" || fault === "refuse") return void response.socket?.resetAndDestroy();
  if (fault === "503") fault = { status: 503, code: "ServerBusy" };
  if (typeof fault === "object" && "bytesPerSecond" in fault) {
    await sleep((1000 * request.body.length) / fault.bytesPerSecond);
    const { status, headers, body } = await pass();
    response.writeHead(status, headers);
    const step = Math.ceil(fault.bytesPerSecond / 10);
    for (let at = 0; at < body.length && !response.destroyed; at += step) {
      response.write(body.subarray(at, at + step));
      await sleep(100);
    }
    return void response.end();
  }
  const { status, headers, body } =
    typeof fault === "object" ? refusal(request.service, fault) : await pass();
  response.writeHead(status, headers);
  const half = body.subarray(0, body.length >> 1);
  if (fault === "truncate") response.write(half, () => response.destroy());
  else if (fault === "stall") response.write(half);
  else response.end(body);
}

async function forward(request: ProxiedRequest, port: number, agent: http.Agent): Promise<Reply> {
  const { method, url: path, headers } = request;
  const reply = await new Promise<http.IncomingMessage>((resolve, reject) => {
    http
      .request({ host: "127.0.0.1", port, agent, method, path, headers }, resolve)
      .on("error", reject)
      .end(request.body);
  });
  const { connection, "keep-alive": keepAlive, ...rest } = reply.headers;
  return { status: reply.statusCode ?? 502, headers: rest, body: await buffer(reply) };
}

function refusal(service: Service, { status, code }: { status: number; code: string }): Reply {
  const [type, body] =
    service === "table"
      ? ["json", JSON.stringify({ "odata.error": { code, message: { value: code } } })]
      : ["xml", `<Error><Code>${code}</Code><Message>${code}</Message></Error>`];
  const headers = { "content-type": `application/${type}`, "x-ms-error-code": code };
  return { status, headers, body: Buffer.from(body) };
}

function nameOperation(
  service: Service,
  method: string,
  url: string,
  headers: http.IncomingHttpHeaders,
): string {
  const { pathname, searchParams } = new URL(url, "http://127.0.0.1");
  const [, , resource = "", child, message] = pathname.split("/");
  const pick = (names: Record<string, string>) => names[method] ?? method.toLowerCase();
  if (service === "table") {
    if (resource === "$batch") return "transaction";
    if (resource.startsWith("Tables")) return pick({ POST: "create" });
    if (!resource.includes("PartitionKey=")) return pick({ GET: "list", POST: "insert" });
    return method === "GET" || method === "DELETE"
      ? pick({})
      : headers["if-match"]
        ? "update"
        : "upsert";
  }
  const part = searchParams.get("comp");
  if (part === "list") return "list";
  if (!child) return part ?? pick({ PUT: "create", GET: "properties", DELETE: "remove" });
  if (service === "blob")
    return { block: "putBlock", blocklist: "putBlockList" }[part ?? ""] ?? pick({});
  if (searchParams.has("peekonly")) return "peek";
  return pick(message ? { PUT: "update" } : { POST: "send", GET: "receive", DELETE: "clear" });
}
