import { once } from "node:events";
import http from "node:http";
import { onTestFinished } from "vitest";

/** Starts a server on a free loopback port for the length of a test, and gives its origin. */
export async function listen(listener: http.RequestListener) {
  const server = http.createServer({ keepAliveTimeout: 60_000 }, listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
