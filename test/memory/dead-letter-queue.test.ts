/** The app's `deadLetterQueue`, and the key on a copy. */
import { expect, it } from "vitest";
import { createTestApp, defineQueue } from "../../shared/memory/index.js";
import { reject } from "./one-queue.js";

const failing = (name, deadLetterQueue?) => defineQueue({ name, handler: reject, deadLetterQueue });

it("is the default of every queue but itself and those that it leads to", async () => {
  const morgue = failing("morgue", "last");
  const queues = [
    failing("plain"),
    failing("picky", "own"),
    failing("own"),
    morgue,
    failing("last"),
  ];
  const app = createTestApp({ queues, deadLetterQueue: morgue });
  await app.run("plain", 1);
  await app.run("picky", 2);
  await app.drain();
  const sources = async (name) =>
    (await app.list(name, "dead")).map(({ headers }) => headers["quayside-queue"]).sort();
  expect(await Promise.all(["own", "morgue", "last"].map(sources))).toEqual([
    ["picky"],
    ["own", "plain"],
    ["morgue", "morgue"],
  ]);
  expect((await app.status("plain")).deadLetterQueue).toBe("morgue");
});

it("tells a copy the dead job's key, if it has one", async () => {
  const morgue = defineQueue({
    name: "morgue",
    handler: (job) => job.headers["quayside-key"] ?? 0,
  });
  const app = createTestApp({ queues: [failing("work"), morgue], deadLetterQueue: "morgue" });
  await app.run("work", 1, { key: "order 7" });
  await app.run("work", 2);
  await app.drain();
  expect((await app.list(morgue, "done")).map(({ result }) => result).sort()).toEqual([
    0,
    "order 7",
  ]);
});

it.each([
  ["gone", [], 'The app\'s deadLetterQueue names the queue "gone"'],
  [7, [], "deadLetterQueue: must be a queue's definition or its name"],
  ["one", [failing("one", "two"), failing("two", "one")], 'leads back to "one"'],
])("stops start-up if it is %s", (deadLetterQueue, queues, message) => {
  expect(() => createTestApp({ queues, deadLetterQueue })).toThrow(message);
});
