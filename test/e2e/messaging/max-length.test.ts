import { expect, it } from "vitest";
import { range, useApp } from "./app.js";

const app = useApp({ instances: 4 });

it("fills a queue exactly to its maxLength when four instances are flooded", async () => {
  const name = await app.pullQueue({ maxLength: 50 });
  let keys = 0;
  /** A busy machine can stall Azurite, so this repeats a 503 with its key, as a client does. */
  const submit = async (api, key = keys++) => {
    const { status } = await api.post(`/queues/${name}/jobs?key=${key}`, {});
    return status === 503 ? submit(api, key) : status;
  };
  const flood = async () => {
    const statuses = await Promise.all(range(100).map((n) => submit(app.apis[n % 4])));
    expect(statuses.filter((status) => ![200, 202, 429].includes(status))).toEqual([]);
    return statuses.filter((status) => status !== 429).length;
  };
  expect(await flood()).toBe(50);
  for (const instance of range(3)) {
    const { receipt } = await app.take(name, {}, instance);
    await app.consume(name, "finish", { receipt }, instance);
  }
  expect(await flood()).toBe(3);
  expect((await app.api.counts(name)).queued).toBe(50);
});
