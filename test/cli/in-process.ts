import { once } from "node:events";
import http from "node:http";
import { buffer } from "node:stream/consumers";
import { Command, CommanderError } from "commander";
import { onTestFinished, vi } from "vitest";
import { addRemoteCommands } from "../../cli/commands/index.js";
import { EXIT } from "../../cli/commands/remote.js";
import { memoryApp } from "../support/memory-app.js";

/** Runs a command in this process, which costs far less than starting one. Only one may run at a time. */
export async function runCommand(args: string[]) {
  const result = { code: 0, out: "", err: "" };
  const spies = [
    vi.spyOn(process.stdout, "write").mockImplementation((text) => !!(result.out += text)),
    vi.spyOn(process.stderr, "write").mockImplementation((text) => !!(result.err += text)),
  ];
  const program = new Command("quayside").exitOverride();
  addRemoteCommands(program);
  try {
    await program.parseAsync(args, { from: "user" });
    result.code = Number(process.exitCode);
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    result.code = EXIT.usage;
  } finally {
    process.exitCode = undefined;
    for (const spy of spies) spy.mockRestore();
  }
  return result;
}

/**
 * Serves an app on the memory store over HTTP, for the length of a test. Its `fault` is asked about
 * each request, and may answer "lost" to drop the reply, or a status to send in place of the app's.
 */
export async function servedApp(code) {
  const app = memoryApp(code);
  app.listen();
  const server = http.createServer(async (request, response) => {
    const { method, headers } = request;
    const fault = served.fault(request);
    if (typeof fault === "number") return void response.writeHead(fault).end();
    const body = method === "GET" ? undefined : await buffer(request);
    const reply = await app.fetch(url + request.url, { method, headers, body });
    if (fault === "lost") return void response.destroy();
    response.writeHead(reply.status, Object.fromEntries(reply.headers));
    response.end(Buffer.from(await reply.arrayBuffer()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const url = `http://127.0.0.1:${server.address().port}`;
  const served = {
    url,
    api: app.api,
    fault: (() => undefined) as (request) => unknown,
    pass: (seconds = 1) => app.clock.advance(seconds * 1000),
    /** `line` is split at spaces, and `more` is passed as it is. */
    quayside: (line, ...more) => runCommand([...line.split(" "), ...more, "--url", url]),
  };
  return served;
}
