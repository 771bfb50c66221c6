/** What tests of the scripted app share, on real hosts and on the memory store. */
import { createHash } from "node:crypto";
import { expect } from "vitest";
import type { Api } from "./api.js";
import { until } from "./wait.js";

export const MiB = 1024 * 1024;
export const JSON_TYPE = { "content-type": "application/json" };

export const sha256 = (value) => createHash("sha256").update(value).digest("hex");
export const times = <T>(length: number, make: (n: number) => T) =>
  Array.from({ length }, (_, n) => make(n));
export const messages = (job) => job.errors.map(({ message }) => message);

/** Calls `work` on every item, `width` at a time. */
export async function inParallel<T, R>(items: T[], width: number, work: (item: T) => Promise<R>) {
  const results: R[] = [];
  const entries = items.entries();
  await Promise.all(
    times(width, async () => {
      for (const [n, item] of entries) results[n] = await work(item);
    }),
  );
  return results;
}

export function expectProblem(reply, status: number, code: string, detail: RegExp) {
  expect(reply.body).toMatchObject({ status, code, detail: expect.stringMatching(detail) });
  expect(reply.body).toMatchObject({ type: expect.any(String), title: expect.any(String) });
  expect(reply.status).toBe(status);
  expect(reply.headers.get("content-type")).toContain("application/problem+json");
}

export abstract class BaseRig {
  abstract readonly api: Api;
  /** All that scripted handlers have noted. */
  journal?();

  /** Waits until `check` gives a truthy value, and returns that. */
  until = until;

  /** Submits a job that must be accepted, and returns its id. */
  async submit(queue: string, payload, query = "", headers?): Promise<string> {
    const reply = await this.api.post(`/queues/${queue}/jobs${query}`, payload, headers);
    expect(reply.status, reply.text).toBe(202);
    return reply.body.id;
  }

  /** Submits a batch of payloads that must be accepted, and returns their ids. */
  async submitAll(queue: string, payloads: unknown[]): Promise<string[]> {
    const items = payloads.map((data) => ({ data }));
    const reply = await this.api.post(`/queues/${queue}/batch`, items);
    expect(reply.status, reply.text).toBe(202);
    return reply.body.jobs.map(({ id }) => id);
  }

  /** Submits a job, and returns it once it has ended. */
  async run(queue: string, payload, headers?) {
    return this.api.ended(queue, await this.submit(queue, payload, "", headers));
  }

  /** Every job in a state, through as many pages as it takes. */
  async list(queue: string, state: string, { limit = 1000, api = this.api } = {}) {
    const jobs = [];
    let cursor;
    do {
      const query = new URLSearchParams({ state, limit: `${limit}`, ...(cursor && { cursor }) });
      const { body } = await api.get(`/manage/queues/${queue}/jobs?${query}`);
      expect(body.jobs.length).toBeLessThanOrEqual(limit);
      jobs.push(...body.jobs);
      cursor = body.cursor;
    } while (cursor);
    return jobs;
  }

  /** Redrives or discards, for as long as there is a cursor. */
  async manage(queue: string, action: string, selection) {
    let count = 0;
    let cursor;
    do {
      const reply = await this.api.post(`/manage/queues/${queue}/${action}`, {
        ...selection,
        cursor,
      });
      expect(reply.status, reply.text).toBe(200);
      count += reply.body.count;
      cursor = reply.body.cursor;
    } while (cursor);
    return { count };
  }

  /** Waits until the queue has no job left to run, and returns its counts. */
  drained(queue: string, { sweeping = false, timeout = 100_000 } = {}) {
    const idle = async () => {
      if (sweeping) await this.api.sweep();
      const { queued, running } = await this.api.counts(queue);
      return queued + running === 0;
    };
    // Each state is counted by its own reads, so one look can miss a job that is moving.
    const settled = async () => (await idle()) && (await idle()) && this.api.counts(queue);
    return this.until(settled, { timeout, interval: 500 });
  }

  /** What handlers noted for a job. Each run notes "start", and "end" when it returns. */
  events(id: string, event = "start") {
    return this.journal().filter((entry) => entry.id === id && entry.event === event);
  }

  /** Waits for a job's first such event. */
  noted(id: string, event = "start") {
    return this.until(() => this.events(id, event)[0]);
  }
}
