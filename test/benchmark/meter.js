// Loaded into Azurite, to count what it serves without the cost of a proxy.
import { subscribe } from "node:diagnostics_channel";
import http from "node:http";

const totals = { table: 0, queue: 0, blob: 0, bytes: 0, written: 0, writes: 0, messages: 0 };
const seen = new WeakMap();
const METER_PORT = Number(process.env.METER_PORT);

const portOf = (service) => process.argv[process.argv.indexOf(`--${service}Port`) + 1];
const services = new Map(["table", "queue", "blob"].map((name) => [Number(portOf(name)), name]));

subscribe("http.server.response.finish", ({ socket, request }) => {
  const service = services.get(socket.localPort);
  if (!service) return;
  totals[service]++;
  if (request.method !== "GET" && request.method !== "HEAD") totals.writes++;
  if (service === "queue" && request.method === "POST") totals.messages++;
  const [written, read] = seen.get(socket) ?? [0, 0];
  totals.bytes += socket.bytesWritten - written;
  totals.written += socket.bytesRead - read;
  seen.set(socket, [socket.bytesWritten, socket.bytesRead]);
});

http
  .createServer((_request, response) => response.end(JSON.stringify(totals)))
  .listen(METER_PORT, "127.0.0.1")
  .unref();
