/** Today's code on the recorded storage, with a stand-in for the host whose clock can skip ahead. */
import { apiOf, defineTheApp, HOST, QUIET } from "./app.js";
import * as code from "./engine.js";
import { loadRecording } from "./recording.js";

/** `createStore` is given the app's clock. The queue "old-name" has become "new-name". */
export async function openRecording(recording, createStore) {
  // Time runs on from the end of the recording.
  let offset = recording.now - Date.now();
  const clock = { ...code.systemClock, now: () => Date.now() + offset };
  const store = createStore(clock);

  // Azurite's clock cannot skip, so messages wait here and are sent to the store when they are due.
  let waiting = await loadRecording(store, recording);
  const queue = (name: string) => ({
    ...store.queue(name),
    async send(text: string, delaySeconds = 0) {
      waiting.push({ queue: name, text, visibleAt: clock.now() + delaySeconds * 1000 });
    },
  });

  /** Each handler that ran to its end, in order. */
  const runs = [];
  /** Each step whose work was done, as `<job id> <step>`. */
  const worked: string[] = [];
  const app = defineTheApp(code, {
    lastQueue: "new-name",
    work: (job, step) => worked.push(`${job.id} ${step}`),
    finish(job, seen) {
      const { id, queue, key, orderKey, attempt, idempotencyKey, headers, contentType } = job;
      const labels = { id, queue, key, orderKey, attempt, idempotencyKey, headers, contentType };
      runs.push({ ...labels, ...seen, data: job.data, bytes: job.bytes, at: clock.now() });
      return "upgraded";
    },
  });
  const webhooks = code.webhooksFor({ QUAYSIDE_ALLOW_PRIVATE_WEBHOOKS: "true" });
  const engine = code.createEngine({
    app,
    store: { ...store, queue },
    host: HOST,
    clock,
    webhooks,
  });
  const api = apiOf(code, engine);

  /** The host listens only to the queues of the code that it runs. */
  const triggers = new Map([["inbox", (message) => code.deliverSource(engine, "plain", message)]]);
  for (const name of [undefined, ...app.queues.keys()]) {
    const wakeUps = `quayside-${name ?? "quayside"}`;
    triggers.set(wakeUps, (message) => code.deliverWakeUp(engine, name, message, QUIET));
    triggers.set(`${wakeUps}-poison`, (message) =>
      code.deliverPoisoned(engine, name, message, QUIET),
    );
  }

  async function deliver(name: string, messages) {
    for (const { text } of messages) await store.queue(name).send(text);
    const received = await store.queue(name).receive(32, 600);
    const deliveries = received.map(async (message) => {
      // A recorded message keeps its id and time, by which a source knows a repeat.
      const { id, insertedAt } = { ...message, ...messages.find((m) => m.text === message.text) };
      await triggers.get(name)({ id, insertedAt, bytes: Buffer.from(message.text) });
      await store.queue(name).delete(message);
    });
    await Promise.all(deliveries);
  }

  /** Delivers messages until none is due. */
  async function deliverAll() {
    for (;;) {
      const isDue = ({ queue, visibleAt }) => triggers.has(queue) && visibleAt <= clock.now();
      const due = waiting.filter(isDue).slice(0, 32);
      if (due.length === 0) return;
      waiting = waiting.filter((message) => !due.includes(message));
      const names = [...new Set<string>(due.map((message) => message.queue))];
      const messagesOf = (name: string) => due.filter((message) => message.queue === name);
      await Promise.all(names.map((name) => deliver(name, messagesOf(name))));
    }
  }

  /** Moves the clock on, sweeps once, and delivers what is then due. */
  async function skip(seconds: number) {
    offset += seconds * 1000;
    const { status, text } = await api("POST", "/manage/sweep");
    if (status !== 200) throw new Error(`The sweep failed: ${text}`);
    // The sweep's own wake-ups may be a few seconds away.
    offset += 10_000;
    await deliverAll();
  }

  return { store, clock, api, runs, worked, deliverAll, skip };
}
