import { expect, it, onTestFinished } from "vitest";
import { createClient } from "../../shared/client/index.js";
import { defineQueue } from "../../shared/memory/index.js";
import { messagingApp } from "../fixtures/messaging/options.js";
import { EVENTS as events } from "../support/github.js";
import { inParallel } from "../support/rig.js";
import { useServedApp } from "../support/served-app.js";
import { latch, until } from "../support/wait.js";

const app = useServedApp(() => messagingApp(defineQueue));

it("fans GitHub's events out by pattern, and each copy is finished once through a crash", async () => {
  expect(events).toHaveLength(329);
  const channels = [
    {
      patterns: ["pull_request.*", "issues.#", "push", "*.opened"],
      wants: ({ name, data }) =>
        ["pull_request", "issues", "push"].includes(name) || data.action === "opened",
    },
    {
      patterns: ["#.created", "#.deleted"],
      wants: ({ data }) => ["created", "deleted"].includes(data.action),
    },
  ].map((channel) => ({ ...channel, name: "", calls: [] }));

  const client = createClient({ url: app.url, retrySeconds: 100 });
  const { open: release, opened: crashed } = latch();
  let held = 0;
  const outages = [];
  const reconnects = [];
  const errors = [];
  const subscriptions = [];
  for (const channel of channels) {
    channel.name = await app.pullQueue({ leaseSeconds: 15 });
    await app.bind("github", channel.name, ...channel.patterns);
    // The first few jobs are in their callbacks when the host dies.
    const handle = async ({ key, data, attempt }) => {
      const call = channel.calls.push({ key, data, attempt });
      if (++held <= 3) await crashed;
      return call - 1;
    };
    for (const maxInFlight of [4, 8]) {
      const subscription = client.subscribe(channel.name, handle, { maxInFlight, waitSeconds: 1 });
      subscription.on("disconnected", (event) => outages.push(event.willReconnect));
      subscription.on("reconnected", (event) => reconnects.push(event));
      subscription.on("error", (error) => errors.push(error));
      subscriptions.push(subscription);
    }
  }
  const close = () => Promise.all(subscriptions.map((subscription) => subscription.close()));
  onTestFinished(async () => void (release(), await close()));

  let begun = 0;
  const published = inParallel(events, 8, ({ name, data, key }) => {
    begun++;
    const routingKey = data.action ? `${name}.${data.action}` : name;
    return client.publish("github", data, { key, routingKey });
  });
  await until(() => held > 10 && begun >= 130, { interval: 1 });
  app.fault(() => "down");
  app.restart();
  release();
  await until(() => outages.length > 0);
  app.fault();
  await published;

  const expected = { audit: events };
  for (const { name, wants } of channels) expected[name] = events.filter(wants);
  for (const [name, { length }] of Object.entries(expected)) {
    const finished = async () =>
      (await app.api.counts(name)).done >= length || void (await app.api.sweep());
    await until(finished, { interval: 1000, timeout: 120_000 });
    const counts = { queued: 0, running: 0, done: length, dead: 0, cancelled: 0 };
    expect(await app.api.counts(name)).toEqual(counts);
  }
  await close();

  for (const { name, calls } of channels) {
    const { jobs } = (await app.api.get(`/manage/queues/${name}/jobs?state=done&limit=200`)).body;
    expect(jobs.length).toBeGreaterThan(50);
    const finished = jobs.map(({ result }) => [calls[result].key, calls[result].data]);
    expect(new Map(finished)).toEqual(new Map(expected[name].map(({ key, data }) => [key, data])));
    // A copy reaches a second callback only if its lease ran out while the host was away.
    for (const { key, attempt, errors } of jobs) {
      const attempts = calls.filter((call) => call.key === key).map((call) => call.attempt);
      expect([new Set(attempts).size, attempts.at(-1)]).toEqual([attempts.length, attempt]);
      expect(errors.filter(({ message }) => /lease expired/.test(message))).toHaveLength(
        attempt - 1,
      );
    }
  }
  expect(errors.filter(({ code }) => code !== "lease_lost")).toEqual([]);
  expect(new Set(outages)).toEqual(new Set([true]));
  expect(reconnects[0].attempts).toBeGreaterThan(0);
  expect(reconnects[0].elapsedSeconds).toBeGreaterThan(0);
});
