import { AsyncLocalStorage } from "node:async_hooks";
import { connect, createServer } from "node:net";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { createClient } from "../../shared/client/index.js";
import * as quayside from "../../shared/memory/index.js";
import { memoryApp } from "../support/memory-app.js";
import { runScript } from "../support/script.js";
import { inTestApp } from "./one-queue.js";

const { createMemoryQueue, createTestApp } = quayside;

/** What Node throws when a name has two addresses, and both refuse. */
async function refusedByBoth() {
  const server = createServer();
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  const { port } = server.address();
  await new Promise((closed) => server.close(closed));
  const addresses = ["127.0.0.1", "127.0.0.2"].map((address) => ({ address, family: 4 }));
  const lookup = (_name, _options, found) => found(null, addresses);
  const socket = connect({ host: "two.invalid", port, lookup, autoSelectFamily: true });
  return new Promise((failed) => socket.on("error", failed));
}

function revoked() {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
}

const refused = await refusedByBoth();
const loop = new Error("round");
loop.cause = loop;

describe.for([
  [() => refused, /ECONNREFUSED 127\.0\.0\.1.*ECONNREFUSED 127\.0\.0\.2/],
  [() => new TypeError("fetch failed", { cause: refused }), /^fetch failed: .*ECONNREFUSED/],
  [() => new Error("declined", { cause: { code: 51 } }), /^declined: {"code":51}$/],
  [() => new Error("declined", { cause: "no funds" }), /^declined: no funds$/],
  [() => loop, /^round$/],
  [() => new Response("", { status: 503 }), /a Response with status 503/],
  [
    () => new Error("failed", { cause: { status: 503, loop: [(loop.self = loop)] } }),
    /^failed: {"status":503}$/,
  ],
  [revoked, /cannot be shown/],
])("a thrown value keeps its causes (%#)", ([make, cause]) => {
  const handler = () => {
    throw make();
  };

  it.for([
    ["a handler", handler],
    ["a step", (job) => job.step("call", handler)],
  ])("in %s", async ([, run]) => {
    const { work, app } = inTestApp(run, { attempts: 1 });
    const { errors } = await app.run(work, {});
    expect(errors[0].message).toMatch(cause);
  });

  it("in a subscriber", async () => {
    expect((await subscribed(handler)).errors[0].message).toMatch(cause);
  });
});

/** The job after a subscriber has been given it. */
async function subscribed(handler) {
  const { api, fetch } = memoryApp({ queues: [] });
  await api.put("/manage/queues/pull", { kind: "pull", attempts: 1 });
  const client = createClient({ url: "http://127.0.0.1", fetch });
  const { id } = await client.send("pull", {});
  const subscription = client.subscribe(
    "pull",
    (job) => (void subscription.close(), handler(job)),
    { waitSeconds: 0 },
  );
  await subscription.closed;
  return client.get("pull", id);
}

it("finishes a subscriber's job whose result cannot be stored", async () => {
  const job = await subscribed(() => ({ response: new Response("a") }));
  expect(job).toMatchObject({ state: "done", errors: [] });
  expect(job.resultOmitted).toContain("result.response is of the type Response");
});

it("runs the queues and heeds the errors of a second copy of the package", async () => {
  vi.resetModules();
  const other = await import("../../shared/memory/index.js");
  expect(other.PermanentError).not.toBe(quayside.PermanentError);
  class Declined extends other.PermanentError {
    name = "Declined";
  }
  let runs = 0;
  const queue = other.defineQueue({
    name: "work",
    handler: () => Promise.reject(++runs === 1 ? new other.RetryAfter(5) : new Declined("no")),
  });
  const app = createTestApp({ queues: [queue] });
  const { id } = await queue.send({});
  expect(await app.wait(queue, id)).toMatchObject({ reason: "permanent", attempt: 1 });
  await expect(queue.send(undefined)).rejects.toBeInstanceOf(other.Refusal);
  expect(new other.PermanentError("no")).not.toBeInstanceOf(Declined);
  expect((await subscribed(() => Promise.reject(new Declined("no")))).reason).toBe("permanent");
});

it("runs each message of a memory queue in the context that added it", async () => {
  const storage = new AsyncLocalStorage();
  // A store in use slows every promise of the files that follow.
  onTestFinished(() => storage.disable());
  const seen = [];
  const queue = createMemoryQueue(() => void seen.push(storage.getStore()));
  for (const user of ["a", "b", "c"]) storage.run(user, () => queue.add(user));
  await queue.add("nobody").nextStop();
  expect(seen).toEqual(["a", "b", "c", undefined]);
});

it.for(["", "await null;"])("shows no job a store that another entered (%j)", (pause) => {
  // Node mixes contexts up only until the process first uses a store, so this needs its own.
  const script = `
    import { AsyncLocalStorage } from "node:async_hooks";
    import { createTestApp, defineQueue } from "./shared/memory/index.ts";
    const storage = new AsyncLocalStorage();
    async function handler({ data }) {
      ${pause}
      const before = storage.getStore() ?? "none";
      storage.enterWith(data);
      await null;
      return before + storage.getStore();
    }
    const queue = defineQueue({ name: "work", handler });
    const app = createTestApp({ queues: [queue] });
    await queue.sendMany([1, 2, 3, 4].map((data) => ({ data, orderKey: data > 2 ? "k" : undefined })));
    await app.drain();
    console.log((await app.list(queue, "done")).map((job) => job.result).sort().join());`;
  expect(runScript(script)).toBe("none1,none2,none3,none4\n");
});
