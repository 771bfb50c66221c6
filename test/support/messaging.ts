import { expect } from "vitest";
import type { Api } from "./api.js";

/** The requests that tests of topics and pull queues repeat. `apiOf` gives an instance's API. */
export function messagingCalls(apiOf: (instance: number) => Api) {
  let names = 0;
  const calls = {
    async pullQueue(options = {}) {
      const name = `pull-${++names}`;
      const reply = await apiOf(0).put(`/manage/queues/${name}`, { kind: "pull", ...options });
      expect(reply.status, reply.text).toBe(201);
      return name;
    },
    bind: (topic, queue, ...patterns) =>
      apiOf(0).put(`/manage/topics/${topic}/bindings/${queue}`, { patterns }),
    /** Declares a pull queue for each of `options`, bound to all of the topic. */
    async channels(topic, ...options) {
      const queues = [];
      for (const option of options) queues.push(await calls.pullQueue(option));
      for (const name of queues) await calls.bind(topic, name, "#");
      return queues;
    },
    queued: (queues) =>
      Promise.all(queues.map(async (name) => (await apiOf(0).counts(name)).queued)),
    send: (queue, data: unknown = {}, query = "") =>
      apiOf(0).post(`/queues/${queue}/jobs${query}`, data),
    /** As `send`, but gives the job's id. */
    submit: async (queue, data?, query?) => (await calls.send(queue, data, query)).body.id,
    sendItems: (queue, items) => apiOf(0).post(`/queues/${queue}/batch`, items),
    settingsOf: async (queue) => (await apiOf(0).get(`/manage/queues/${queue}`)).body,
    payloadOf: (queue, id) => apiOf(0).get(`/manage/queues/${queue}/jobs/${id}/payload`),
    consume: (queue, verb, body = {}, instance = 0) =>
      apiOf(instance).post(`/consume/${queue}/${verb}`, body),
    /** Waits for one job. */
    async take(queue, options = {}, instance = 0) {
      const body = { waitSeconds: 50, ...options };
      const reply = await calls.consume(queue, "receive", body, instance);
      expect(reply.body.jobs, reply.text).toHaveLength(1);
      return reply.body.jobs[0];
    },
    /** Makes a dead letter of the next job of a pull queue, and returns its id. */
    async failNext(queue, error) {
      const { id, receipt } = await calls.take(queue);
      await calls.consume(queue, "fail", { receipt, error, permanent: true });
      return id;
    },
    async addDeadLetter(queue, error, query = "") {
      await calls.send(queue, { error }, query);
      return calls.failNext(queue, error);
    },
    /** A new queue that holds one dead letter for each of `errors`. */
    async deadLetters(...errors) {
      const queue = await calls.pullQueue();
      const ids = [];
      for (const error of errors) ids.push(await calls.addDeadLetter(queue, error));
      return { queue, ids };
    },
  };
  return calls;
}

export { range } from "./lists.js";
export const problemOf = ({ status, body }) => [status, body.code];
export const bytesOf = (job) => Buffer.from(job.bodyBase64, "base64");
