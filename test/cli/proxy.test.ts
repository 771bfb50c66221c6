import http from "node:http";
import net from "node:net";
import { afterAll, beforeEach, expect, test } from "vitest";
import { attempt } from "../package/helpers.js";
import { tempFolder } from "../support/folder.js";
import { root } from "../support/host.js";
import { certificate, listen, onLoopback } from "../support/listen.js";

/** Loopback in a form that the command does not know. Only the proxy can make it answer. */
const REMOTE_IP = "::ffff:7f00:2";
const REMOTE = `[${REMOTE_IP}]`;
const AUTHORIZATION = `Basic ${btoa("me:hunter2")}`;

let tunnels;
beforeEach(() => void (tunnels = []));
/** How many more tunnels fail. */
let drops = 0;

const tls = await certificate("app", REMOTE_IP);
const NODE_EXTRA_CA_CERTS = tempFolder(afterAll).write("cert.pem", tls.cert);
const app = ({ headers }, response) =>
  response.writeHead(headers["x-functions-key"] === "k" ? 200 : 401).end('{"schedules":[]}');
const appPort = new URL(await listen(app, tls, afterAll)).port;

const proxy = http.createServer().on("connect", ({ url, headers }, socket) => {
  socket.on("error", () => {});
  if (headers["proxy-authorization"] !== AUTHORIZATION)
    return socket.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
  tunnels.push(url);
  if (drops-- > 0) return socket.end("HTTP/1.1 502 Bad Gateway\r\n\r\n");
  socket.write("HTTP/1.1 200 OK\r\n\r\n");
  socket.pipe(net.connect(appPort, "127.0.0.1").on("error", () => {})).pipe(socket);
});
const proxyPort = await onLoopback(proxy);
afterAll(() => void proxy.close());

async function ask(host: string, variables = {}, user = "me:hunter2") {
  const command = `node dist/cli/main.js schedules --json --url https://${host}:${appPort}`;
  const result = await attempt(root, command, {
    ...{ http_proxy: undefined, https_proxy: undefined, no_proxy: undefined },
    ...{ HTTP_PROXY: undefined, NO_PROXY: undefined },
    HTTPS_PROXY: `http://${user}@127.0.0.1:${proxyPort}`,
    NODE_EXTRA_CA_CERTS,
    QUAYSIDE_KEY: "k",
    ...variables,
  });
  expect(result.output).not.toContain("hunter");
  return result;
}

test("a request goes through HTTPS_PROXY, with its key", async () => {
  expect(JSON.parse((await ask(REMOTE)).output)).toEqual({ schedules: [] });
  expect(tunnels).toEqual([`${REMOTE}:${appPort}`]);
});

test("a proxy may be named with no scheme, and a passing failure of it is retried", async () => {
  drops = 1;
  const { code } = await ask(REMOTE, { HTTPS_PROXY: `me:hunter2@127.0.0.1:${proxyPort}` });
  expect([code, tunnels.length]).toEqual([0, 2]);
});

test("this machine, and the hosts in NO_PROXY, are reached directly", async () => {
  expect((await ask("127.0.0.1")).code).toBe(0);
  expect((await ask(REMOTE, { NO_PROXY: REMOTE })).output).toMatch(/connect E\w+ ::ffff:7f00:2/);
  expect(tunnels).toEqual([]);
});

test("a proxy that refuses is named as the cause, with no retry", async () => {
  const { code, output } = await ask(REMOTE, {}, "me:hunter3");
  expect(code).toBe(3);
  expect(output).toMatch(/407.*HTTPS_PROXY/);
  expect(output).not.toContain("Retrying");
});

test("a proxy that is not a URL is a usage error", async () => {
  const { code, output } = await ask(REMOTE, { HTTPS_PROXY: "me:hunter2@127.0.0.1:port" });
  expect(code).toBe(2);
  expect(output).toContain("must be URLs");
});
