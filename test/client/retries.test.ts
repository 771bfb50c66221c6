/** What a retry meets when the world has moved on since the first try. */
import { describe, expect, it } from "vitest";
import { createClient } from "../../shared/client/index.js";
import { defineQueue } from "../../shared/memory/index.js";
import { memoryApp, ORIGIN } from "../support/memory-app.js";

function setUp(handler, options = {}) {
  const work = defineQueue({ name: "work", handler, ...options });
  const topics = [{ name: "edits", bindings: [{ queue: work, patterns: ["#"] }] }];
  const app = memoryApp({ queues: [work], topics });
  app.listen();
  /** The client's first request fails after `meanwhile`. Unless `arrives` is false, the app got it. */
  function connect(meanwhile?, { arrives = true } = {}) {
    let requests = 0;
    async function fetch(url, init) {
      if (!meanwhile || ++requests > 1) return app.fetch(url, init);
      if (arrives) await app.fetch(url, init);
      await meanwhile(client);
      throw new TypeError("fetch failed");
    }
    const client = createClient({ url: ORIGIN, fetch });
    return client;
  }
  return { app, work, connect, seconds: (count) => app.clock.advance(count * 1000) };
}

describe.concurrent("the retry of a debounced send", () => {
  const debounce = { key: "doc", seconds: 5 };
  function withRuns(options?) {
    const runs = [];
    return { runs, ...setUp((job) => void runs.push(job.data), options) };
  }
  const WAYS = {
    send: (client, data) => client.send("work", data, { debounce }),
    publish: async (client, data) => (await client.publish("edits", data, { debounce })).jobs[0],
    async sendMany(client, data) {
      const items = ["draft", data].map((each) => ({ data: each, debounce }));
      return (await client.sendMany("work", items)).jobs[1];
    },
  };

  describe.for(Object.entries(WAYS))("by %s", ([, send]) => {
    it.for([
      ["waits", 0, 0, ["v2"]],
      ["has run", 0, 10, ["v2"]],
      ["waits, and its own job has run", 10, 0, ["v1", "v2"]],
      ["has run, as has its own job", 10, 10, ["v1", "v2"]],
    ])("changes nothing when a newer send %s", async ([, before, after, expected]) => {
      const { work, connect, seconds, runs } = withRuns();
      const client = connect(async () => {
        await seconds(before);
        await work.send("v2", { debounce });
        await seconds(after);
      });
      expect(await send(client, "v1")).toMatchObject({ duplicate: true });
      await seconds(10);
      expect(runs).toEqual(expected);
    });

    it("is stored if its first try never arrived, and the other sends are older", async () => {
      const { work, connect, seconds, runs } = withRuns();
      await work.send("v0", { debounce });
      const client = connect(() => {}, { arrives: false });
      expect(await send(client, "v1")).toMatchObject({ duplicate: false });
      await seconds(10);
      expect(runs).toEqual(["v1"]);
    });
  });

  it("yields to its own client's next send, though its first try never arrived", async () => {
    const { connect, seconds, runs } = withRuns();
    await WAYS.send(
      connect((client) => WAYS.send(client, "v2"), { arrives: false }),
      "v1",
    );
    await seconds(10);
    expect(runs).toEqual(["v2"]);
  });

  const post = (api, data, origin) =>
    api.post("/queues/work/jobs?debounceKey=doc&debounceSeconds=5", `"${data}"`, {
      "content-type": "application/json",
      "quayside-send": origin,
    });

  it("outlasts another client's send if its first try never arrived, as both were under way", async () => {
    const { app, seconds, runs } = withRuns();
    await post(app.api, "b", "client=b, number=7");
    expect((await post(app.api, "a", "client=a, number=1, age=2")).body.duplicate).toBe(false);
    expect((await post(app.api, "c", "a")).body.detail).toContain("Quayside-Send");
    await seconds(10);
    expect(runs).toEqual(["a"]);
  });

  it("is known when sends that came together took one write", async () => {
    const { app, seconds, runs } = withRuns();
    await Promise.all(["a", "b", "c"].map((id) => post(app.api, id, `client=${id}, number=1`)));
    await Promise.all([
      post(app.api, "d", "client=d, number=1"),
      post(app.api, "a", "client=a, number=1, age=0"),
    ]);
    await seconds(10);
    expect(runs).toEqual(["d"]);
  });
});

describe.concurrent("the retry of an event", () => {
  const twoAnswers = async (job) => [await job.waitForEvent("go"), await job.waitForEvent("go")];

  it.for([undefined, "k", "語"])(
    "with the key %s is a duplicate, though the job has taken it and waits again",
    async (key) => {
      const { work, connect, seconds } = setUp(twoAnswers);
      const job = { key: "order" };
      await work.send(0, job);
      const reply = await connect(() => seconds(5)).sendEvent(work, job, "go", 1, { key });
      expect(reply).toEqual({ duplicate: true });
      await connect().sendEvent(work, job, "go", 2);
      await seconds(5);
      expect((await work.get(job)).result).toEqual([1, 2]);
    },
  );

  it("is told from the caller's own repeat, which is refused", async () => {
    const { work, connect, seconds } = setUp(twoAnswers);
    const { id } = await work.send(0);
    await connect().sendEvent(work, id, "go", 1);
    await seconds(5);
    const again = connect().sendEvent(work, id, "go", 1);
    await expect(again).rejects.toMatchObject({ code: "event_repeated", status: 409 });
  });
});
