import { setTimeout as realSleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { decodeValue, encodeValue } from "../../shared/model/step-values.js";
import { runScript } from "../support/script.js";
import {
  createMemoryQueue,
  createTestApp,
  defineQueue,
  PermanentError,
  Refusal,
  RetryAfter,
} from "../../shared/memory/index.js";

/** Runs one job, in an app that also has the queue "mail". */
async function run(handler, options = {}, mailOptions = {}) {
  const queue = defineQueue({ name: "work", handler, ...options });
  const mail = defineQueue({ name: "mail", handler: (job) => job.data, ...mailOptions });
  const app = createTestApp({ queues: [queue, mail] });
  const job = await app.run(queue, {});
  await app.drain();
  const mailed = await app.list(mail, "done");
  return { app, job, mailed, messages: job.errors.map(({ message }) => message) };
}

const fail = (message) => () => Promise.reject(new Error(message));

describe("an attempt", () => {
  it("stores a slow step although its neighbour has failed", async () => {
    let charges = 0;
    const { job } = await run((job) =>
      Promise.all([
        job.step("charge", () => realSleep(30, ++charges)),
        job.step("reserve", job.attempt === 1 ? fail("no stock") : () => "held"),
      ]),
    );
    expect(job).toMatchObject({ state: "done", attempt: 2, result: [1, "held"] });
  });

  it("waits for steps that nobody awaits, and for those that they start", async () => {
    const { job, mailed } = await run((job) => {
      void job.step("a", () => realSleep(10, "x")).then((data) => job.send("b", "mail", data));
    });
    expect(job.steps.map(({ name }) => name)).toEqual(["a", "b"]);
    expect(mailed.map(({ result }) => result)).toEqual(["x"]);
  });

  it.for([
    ["a send", (job) => void job.send("receipt", "mial", {}), /no queue named "mial"/],
    ["a step", (job) => void job.step("a", fail("down")), /^down$/],
    ["a chain", (job) => void job.step("a", fail("down")).then(() => {}), /^down$/],
  ])("fails with %s that nobody awaited", async ([, handler, cause]) => {
    const { job, messages } = await run(handler, { attempts: 2 });
    expect(job.state).toBe("dead");
    expect(messages).toEqual([expect.stringMatching(cause), expect.stringMatching(cause)]);
  });

  it("succeeds when the handler has dealt with a step's failure, however late", async () => {
    const { job } = await run(async (job) => {
      void job.step("a", fail("down")).catch(() => {});
      const early = job.step("b", fail("down"));
      await job.step("c", () => realSleep(10));
      return early.catch(() => "caught");
    });
    expect(job).toMatchObject({ state: "done", attempt: 1, result: "caught" });
  });

  it("counts a failure that nobody awaited before a wish to run later", async () => {
    function handler(job) {
      void job.step("a", fail("down"));
      throw new RetryAfter(1);
    }
    const { messages } = await run(handler, { attempts: 1 });
    expect(messages).toEqual(["down"]);
  });

  it("ends at its timeout if a step hangs, with the handler's error or the step's name", async () => {
    const hang = (job) => void job.step("slow", () => new Promise(() => {}));
    const options = { attempts: 1, timeoutSeconds: 0.02 };
    expect((await run(hang, options)).messages).toEqual([
      'Timed out after 0.02 s, in the step "slow".',
    ]);
    const rejects = (job) => (hang(job), Promise.reject(new PermanentError("no")));
    const { job } = await run(rejects, options);
    expect(job).toMatchObject({ reason: "permanent", errors: [{ message: "no" }] });
  });

  it("still makes a send that starts after its success, and logs one that fails", async () => {
    let late;
    const { app } = await run((job) => void (late = job.send));
    const { id } = await late("late", "mail", "x");
    expect((await app.wait("mail", id)).result).toBe("x");
    await expect(late("later", "mial", "x")).rejects.toThrow("mial");
    expect(app.logs.at(-1)).toContain('"later" began after its attempt had ended, and failed');
  });

  it("leaves a step that starts after its failure to the next attempt", async () => {
    let late;
    await run((job) => ((late = job.step), fail("down")()), { attempts: 1 });
    await expect(late("late", fail("ran"))).rejects.toThrow("after its attempt had ended");
  });

  it("counts a failure that a neighbour's wish to run later would hide", async () => {
    const later = () => Promise.reject(new RetryAfter(5));
    const both = (job) => Promise.all([job.step("a", later), job.step("b", fail("down"))]);
    const { job, messages } = await run(both, { attempts: 2 });
    expect([job.state, messages]).toEqual(["dead", ["down", "down"]]);
  });

  it("fails, and the process lives, when a step fails in a function that nobody awaits", () => {
    // The test runner takes any unhandled rejection for a failure, so this needs its own process.
    const script = `
      import { createTestApp, defineQueue } from "./shared/memory/index.ts";
      const handler = (job) => ["a", "b"].forEach(async (name) => void (await job.send(name, "mial", {})));
      const queue = defineQueue({ name: "work", attempts: 1, handler });
      console.log((await createTestApp({ queues: [queue] }).run(queue, {})).errors[0].message);
      process.on("uncaughtException", (error) => console.log("uncaught", error.message));
      Promise.reject(new Error("elsewhere"));`;
    expect(runScript(script)).toBe('There is no queue named "mial".\nuncaught elsewhere\n');
  });

  it("gives a memory queue's listeners the failure that nobody awaited", async () => {
    const errors = [];
    const error = new Error("down");
    const queue = createMemoryQueue((_, job) => void job.step("a", () => Promise.reject(error)));
    await queue
      .on("error", (thrown) => errors.push(thrown))
      .add(1)
      .nextStop();
    expect(errors).toEqual([error]);
  });
});

describe("a step's value", () => {
  it("is what it was, in the first attempt and in later ones", async () => {
    const make = () => {
      const value = {
        at: new Date(5),
        byId: new Map([[1n, new Set(["a"])]]),
        file: Buffer.from("abc"),
        floats: new Float64Array([1, 2, 3]).subarray(1),
        numbers: [2e18, 5n, NaN, -0, undefined],
        url: new URL("https://example.com/a"),
        large: "x".repeat(70_000),
      };
      return Object.assign(value, { self: value });
    };
    const seen = [];
    await run(async (job) => {
      seen.push(await job.step("rich", job.attempt === 1 ? make : fail("repeated")));
      if (job.attempt === 1) throw new Error("again");
    });
    expect(seen).toStrictEqual([make(), make()]);
  });

  it("holds any built-in data exactly", () => {
    const kinds = {
      withBigInt: true,
      withDate: true,
      withMap: true,
      withSet: true,
      withTypedArray: true,
      withSparseArray: true,
    };
    const anything = fc.anything({ ...kinds, stringUnit: fc.nat(0xffff).map(String.fromCharCode) });
    const property = fc.property(anything, (value) => {
      const { text, encoding } = encodeValue(value);
      const stored = text && new TextDecoder().decode(new TextEncoder().encode(text));
      expect(decodeValue("a", { text: stored, encoding })).toEqual(value);
    });
    const examples = [[JSON.parse('{"__proto__":{"a":1}}')], ["abc".match(/(?<x>b)/)]];
    fc.assert(property, { seed: 20261231, numRuns: 1000, examples });
  });

  it("keeps an error's name, message, code and cause", () => {
    const cause = new Error("inner");
    const error = Object.assign(new TypeError("outer", { cause }), { code: "E1" });
    const back = decodeValue("a", encodeValue(error));
    expect(back).toBeInstanceOf(Error);
    expect([back.name, back.message, back.code]).toEqual(["TypeError", "outer", "E1"]);
    expect(back.cause.message).toBe("inner");
  });

  it("stores none of the pool that a small Buffer shares", () => {
    expect(encodeValue(Buffer.from("abc")).text.length).toBeLessThan(100);
  });

  class Result {
    rows = [{ id: 1 }];
    get first() {
      return this.rows[0];
    }
  }
  class Amount {
    cents = 420;
    valueOf() {
      return this.cents;
    }
    *[Symbol.iterator]() {
      yield this.cents;
    }
  }
  const socket = { on() {}, emit() {}, header: "Authorization: secret" };
  const mixed = () => ({
    status: 200,
    response: new Response("a"),
    socket,
    result: new Result(),
    retry() {},
  });

  it("keeps its data when other parts cannot be stored, and shows which", async () => {
    const { job } = await run(async (job) => {
      const { status, result } = await job.step("ping", mixed);
      return [status, result.rows];
    });
    expect(job).toMatchObject({ state: "done", attempt: 1, result: [200, [{ id: 1 }]] });
    expect(job.steps[0].value).toEqual({
      status: 200,
      response: "(not stored: it is of the type Response)",
      socket: "(not stored: it is a live object)",
      result: { rows: [{ id: 1 }] },
      retry: "(not stored: it is a function)",
    });
  });

  it.for([
    [() => new Response("a"), (value) => value.ok, "value,"],
    [() => new Response("a"), (value) => ({ ...value }), "value,"],
    [() => "x".repeat(33 * 2 ** 20), (value) => value.length, "value,"],
    [mixed, (value) => value.response.json(), "value.response,"],
    [() => new Amount(), (value) => value > 100, "value.valueOf,"],
    [() => new Amount(), (value) => Array.from(value), 'value["Symbol.iterator"],'],
    [
      () => Object.defineProperty([], "count", { value: 1 }),
      (value) => value.count,
      "value[count],",
    ],
    [
      () => ({ request: socket, config: { key: "secret" } }),
      (value) => value.config.key,
      "value.config,",
    ],
    [mixed, (value) => value.retry(), "value.retry,"],
    [mixed, (value) => value.result.first, "value.result.first,"],
  ])("that was not stored is a permanent error to use (%#)", async ([work, use, path]) => {
    let calls = 0;
    const { job, messages } = await run(async (job) =>
      use(await job.step("ping", () => (calls++, work()))),
    );
    expect([job.reason, calls]).toEqual(["permanent", 1]);
    expect(messages[0]).toContain(`The step "ping" did not store ${path}`);
  });
});

describe("a result", () => {
  const circular = () => {
    const response = { data: 1, request: {} };
    return Object.assign(response.request, { response }).response;
  };

  it.for([
    [circular, "result.request.response is circular"],
    [() => new Response("a"), "result is of the type Response"],
    [() => ({ byId: new Map() }), "result.byId is of the type Map"],
    [() => "x".repeat(33 * 2 ** 20), "it is over 33554432 bytes"],
    [(job) => job.step("ping", () => new Response("a")), 'The step "ping" did not store value'],
    [(job) => job.step("ping", circular), "is circular"],
  ])("that JSON cannot hold is left out, and the job is done once (%#)", async ([handler, why]) => {
    const { job, app } = await run(handler);
    expect(job).toMatchObject({ state: "done", attempt: 1, result: undefined });
    expect(job.resultOmitted).toContain(why);
    expect(app.logs.at(-1)).toContain("with no result");
  });

  it("is not failed by progress that cannot be stored", async () => {
    const { job } = await run((job) => job.progress({ share: 0 / 0 }));
    expect(job).toMatchObject({ state: "done", attempt: 1 });
    expect(job.progress).toContain("progress.share is NaN");
  });
});

describe("a list of sends", () => {
  const runWithRoomFor = (maxLength, handler) => run(handler, {}, { maxLength });
  const itemsOf = (letters) => [...letters].map((data) => ({ data }));

  it("is one attempt's, whole, whatever the retry passes", async () => {
    const { job, mailed } = await runWithRoomFor(2, (job) =>
      job.sendMany("rows", "mail", itemsOf(job.attempt === 1 ? "abcd" : "ef")),
    );
    const byId = new Map(mailed.map(({ id, result }) => [id, result]));
    expect(job.result.ids.map((id) => byId.get(id)).join("")).toBe("abcd");
    expect([job.attempt, mailed.length]).toEqual([2, 4]);
  });

  it("is finished even if the retry sends nothing", async () => {
    const { job, mailed } = await runWithRoomFor(
      2,
      (job) => job.attempt === 1 && job.sendMany("rows", "mail", itemsOf("abcd")),
    );
    expect([job.state, mailed.length]).toEqual(["done", 4]);
  });

  it("recovers from a full queue although its items change with the time", async () => {
    const items = (attempt) => [{ data: attempt, key: "k" }, { data: attempt }, { data: attempt }];
    const { job, mailed } = await runWithRoomFor(2, (job) =>
      job.sendMany("rows", "mail", items(job.attempt)),
    );
    expect([job.state, ...mailed.map(({ result }) => result)]).toEqual(["done", 1, 1, 1]);
  });

  it("is dropped if none of it was sent, and the handler goes on without it", async () => {
    const { job, mailed } = await runWithRoomFor(1, async (job) => {
      await job.send("first", "mail", "a", { delay: 60 });
      return job
        .send("second", "mail", "b")
        .catch((error) => error instanceof Refusal && error.code);
    });
    expect([job.result, job.attempt, mailed.length]).toEqual(["queue_full", 1, 1]);
  });

  const twice = [
    { data: "a", key: "k" },
    { data: "b", key: "k" },
  ];
  it.for([
    [
      (job) => job.sendMany("rows", "mail", [{ data: "a" }, { data: 2 }]),
      /"rows" could not send item 1.*string/,
    ],
    [(job) => job.sendMany("rows", "mail", twice), /item 1.*key "k"/],
    [(job) => job.send("one", "mail", { file: Buffer.from("a") }), /"one".*data\.file/],
    [(job) => job.send("one", "mail", "a", { delay: -1 }), /"one".*delay/],
    [(job) => job.sendMany("rows", "mail", "ab"), /"rows" needs/],
    [(job) => Promise.all([job.step("a", () => 1), job.step("a", () => 2)]), /"a" is used twice/],
    [(job) => job.step("", () => 1), /step's name/],
    [(job) => job.step("a", Promise.resolve(1)), /"a" needs a function/],
  ])(
    "with a mistake makes a dead letter at once, and sends nothing (%#)",
    async ([handler, cause]) => {
      const { job, mailed, messages } = await run(handler, {}, { schema: z.string() });
      expect([job.reason, mailed.length]).toEqual(["permanent", 0]);
      expect(messages).toEqual([expect.stringMatching(cause)]);
    },
  );
});
