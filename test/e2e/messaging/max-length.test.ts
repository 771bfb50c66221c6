import { expect, it } from "vitest";
import { range, useApp } from "./app.js";

const app = useApp({ instances: 4 });

it("fills a queue exactly to its maxLength when four instances are flooded", async () => {
  const name = await app.pullQueue({ maxLength: 50 });
  const flood = async () => {
    const posts = range(200).map((n) => app.apis[n % 4].post(`/queues/${name}/jobs`, { n }));
    const replies = await Promise.all(posts);
    expect(replies.find(({ status }) => status !== 202 && status !== 429)?.text).toBeUndefined();
    return replies.filter(({ status }) => status === 202).length;
  };
  expect(await flood()).toBe(50);
  for (const instance of range(3)) {
    const { receipt } = await app.take(name, {}, instance);
    await app.consume(name, "finish", { receipt }, instance);
  }
  expect(await flood()).toBe(3);
  expect((await app.api.counts(name)).queued).toBe(50);
});
