import { randomUUID } from "node:crypto";
import { sleep } from "../../shared/base/clock.js";
import * as quayside from "../../shared/memory/index.js";
import { scriptedQueues } from "../fixtures/scripted/queues.js";
import { apiAt } from "../support/api.js";
import { memoryApp, ORIGIN } from "../support/memory-app.js";
import { BaseRig } from "../support/rig.js";

export * from "../support/rig.js";

/**
 * Two instances of the scripted app on the memory store. The first runs the jobs. Time passes only
 * with requests and in `until`, so the tests that share a rig must not be concurrent.
 */
export class MemoryRig extends BaseRig {
  readonly app;
  readonly apis;
  readonly api;
  readonly #entries = [];
  readonly #openGates = new Set();

  /** `more` has the app's other options, and any queues that are not scripted. */
  constructor(queues: Record<string, object>, more = { queues: [] }) {
    super();
    const journal = {
      note: ({ id, queue, attempt, idempotencyKey }, event, detail) =>
        this.#entries.push({ id, queue, attempt, idempotencyKey, event, detail, at: this.now() }),
      isOpen: (gate) => this.#openGates.has(gate),
      sleep: (ms) => sleep(this.app.clock, ms),
      async passGate(gate, signal) {
        for (; !journal.isOpen(gate); signal?.throwIfAborted()) await journal.sleep(50);
      },
    };
    const scripted = scriptedQueues(quayside, journal, queues);
    this.app = memoryApp({ ...more, queues: [...scripted, ...more.queues] });
    this.app.listen();
    this.apis = [this.app, this.app.addInstance()].map(({ fetch }) =>
      apiAt(ORIGIN, {}, async (url, init) => {
        // Jobs that are sent one after another must differ in age, as they do on a real clock.
        await this.app.clock.advance(1);
        return this.app.until(fetch(url, init));
      }),
    );
    this.api = this.apis[0];
    this.until = this.app.polling(this.app.clock.advance, 60_000);
  }

  now = () => this.app.clock.now();

  journal() {
    return this.#entries;
  }

  /** A closed gate, at which handlers can wait. */
  gate() {
    const gate = randomUUID();
    return { gate, open: () => this.#openGates.add(gate) };
  }

  async depth(name: string) {
    return this.app.store.queue(name).messages().length;
  }

  async blobNames() {
    return this.app.store.blobs.all().map(({ name }) => name);
  }
}
