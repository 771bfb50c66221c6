import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { onTestFinished } from "vitest";

/** Has a server listen on a free loopback port, and gives the port. */
export async function onLoopback(server): Promise<number> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

/** Starts a server for the length of a test, and gives its origin. With `tls`, it serves HTTPS. */
export async function listen(listener?: http.RequestListener, tls?, atEnd = onTestFinished) {
  const { createServer } = tls ? https : http;
  const server = createServer({ keepAliveTimeout: 60_000, ...tls }, listener);
  atEnd(() => server.close().closeAllConnections());
  return `${tls ? "https" : "http"}://127.0.0.1:${await onLoopback(server)}`;
}

/** A self-signed certificate for 127.0.0.1 and any other addresses, and its key. */
export async function certificate(name: string, ...ips: string[]) {
  const { generate } = await import("selfsigned");
  const altNames = [...ips, "127.0.0.1"].map((ip) => ({ type: 7, ip }));
  const { cert, private: key } = await generate([{ name: "commonName", value: name }], {
    algorithm: "sha256",
    extensions: [{ name: "subjectAltName", altNames }],
  });
  return { cert, key };
}
