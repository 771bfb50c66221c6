import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import path from "node:path";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { connectionStringFor } from "../../cli/dev/azurite.js";
import { Host } from "../../cli/host/host.js";
import { tempFolder } from "../support/folder.js";
import { root, startHost } from "../support/host.js";

/** Header lines with which the host cannot hand a streamed request to its invocation. */
export const UNFIT = ["Cookie: name=José", "X-Tag: €", "X-Tag: \x01", "x-ms-invocation-id: mine"];

/** For apps with only HTTP functions, which never connect. */
export const NO_STORAGE = connectionStringFor({ blob: 1, queue: 1, table: 1 });

/** The host of `quayside dev` in this process, which saves loading it again. The worker is real. */
export async function openHost({ app: appDir, env = {}, port = 0, ...more }) {
  let output = "";
  const log = (level, message, source) => (output += `${level} [${source}]: ${message}\n`);
  const host = new Host({ port, allowedOrigins: [], log });
  const url = await host.listen();
  const stop = () => host.stop();
  const onFatal = (error) => (log("fatal", error.message, "host"), stop());
  const workerFile = path.join(root, "dist/cli/worker.js");
  const options = { appDir, storage: NO_STORAGE, workerFile, log, onFatal, ...more };
  options.env = { ...process.env, ...env };
  const app = await host.load(options).catch((error) => stop().then(() => Promise.reject(error)));
  return { url, app, output: () => output, stop, kill: () => (host.hurry(), stop()) };
}

export const endingWithTest = (start) => async (options) => {
  const host = await start(options);
  onTestFinished(() => host.stop());
  return host;
};
export const hostForTest = endingWithTest(openHost);
/** The command itself, for its arguments, signals and output. */
export const commandForTest = endingWithTest(startHost);

/** Unlike fetch, sends exactly the headers given. */
export async function send(url: string, { body, ...options } = {}) {
  const request = http.request(url, { agent: false, ...options }).end(body);
  const [response] = await once(request, "response");
  const bytes = await buffer(response);
  const { statusCode: status, headers } = response;
  return { status, headers, body: bytes, text: bytes.length < 1e6 ? bytes.toString() : "" };
}

/** Sends a request with a header line in UTF-8, which Node's client might refuse. Resolves with the status. */
export async function statusWith(url: string, line: string, method = "GET") {
  const { host, port, pathname, search } = new URL(url);
  const socket = net.connect(Number(port), "127.0.0.1");
  socket.write(`${method} ${pathname}${search} HTTP/1.1\r\nHost: ${host}\r\n${line}\r\n\r\n`);
  const [reply] = await once(socket, "data");
  socket.destroy();
  return Number(`${reply}`.split(" ")[1]);
}

/** A header's value that goes out as the UTF-8 of `text`, in a request whose body is no string. */
export const utf8 = (text: string) => Buffer.from(text).toString("latin1");

export function isAlive(pid: number) {
  try {
    process.kill(pid, 0);
    // In a container with no init process, an orphan that has ended stays listed as a zombie.
    return process.platform !== "linux" || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

/** An app in a temporary directory that ends with the test, sharing our node_modules. */
export function tempApp(files: Record<string, string | Buffer> = {}) {
  const { dir, link, write } = tempFolder(onTestFinished, "quayside app é-");
  link("node_modules", path.join(root, "node_modules"));
  const all = { "package.json": '{ "type": "module", "main": "app.js" }', ...files };
  for (const [name, text] of Object.entries(all)) write(name, text);
  return dir;
}
