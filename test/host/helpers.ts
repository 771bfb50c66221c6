import { once } from "node:events";
import { readFileSync } from "node:fs";
import { mkdir, mkdtemp, realpath, rm, symlink, writeFile } from "node:fs/promises";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { root, startHost, type TestHostOptions } from "../support/host.js";

/** A host that ends with the test. */
export async function hostForTest(options: TestHostOptions) {
  const host = await startHost(options);
  onTestFinished(() => host.stop());
  return host;
}

/** Unlike fetch, sends exactly the headers given. */
export async function send(url: string, { body, ...options }: SendOptions = {}) {
  const request = http.request(url, { agent: false, ...options }).end(body);
  const [response] = await once(request, "response");
  const bytes = await buffer(response);
  const { statusCode: status, headers } = response;
  return { status, headers, body: bytes, text: bytes.length < 1e6 ? bytes.toString() : "" };
}

/** A header's value that goes out as the UTF-8 of `text`, in a request whose body is no string. */
export const utf8 = (text: string) => Buffer.from(text).toString("latin1");

type SendOptions = http.RequestOptions & { body?: string | Buffer };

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
export async function tempApp(files: Record<string, string | Buffer> = {}) {
  const dir = await realpath(await mkdtemp(path.join(os.tmpdir(), "quayside app é-")));
  onTestFinished(() => rm(dir, { recursive: true, force: true }));
  await symlink(path.join(root, "node_modules"), path.join(dir, "node_modules"), "junction");
  const all = { "package.json": '{ "type": "module", "main": "app.js" }', ...files };
  for (const [name, text] of Object.entries(all)) {
    await mkdir(path.dirname(path.join(dir, name)), { recursive: true });
    await writeFile(path.join(dir, name), text);
  }
  return dir;
}
