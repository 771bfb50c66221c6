/** Steps: work whose value is stored, so that later attempts skip it. */
import { PermanentError } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { runInStep } from "../base/scope.js";
import { quote, toBytes } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { QueueTarget, SendItem } from "../model/definition.js";
import type { Step, StoredJson } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { decodeValue, encodeValue } from "../model/step-values.js";
import type { LeaseUpdate } from "../model/transitions.js";
import { persistUntilAborted } from "../records/retry.js";
import { INLINE_BYTES, loadText, storeJson } from "../records/values.js";
import type { Lease } from "./lease.js";
import { checkList, sendList, UnsentList } from "./send-list.js";

/** The steps of one attempt. */
export class Steps {
  /** How many steps and waits this run has begun, stored ones included. */
  begun = 0;
  /** The reads of stored steps that are under way. */
  readonly replays = new Set<Promise<unknown>>();
  readonly #used = new Set<string>();
  /** How many more bytes of values and send lists fit in the job's row. */
  #inlineRoom: number;
  #count: number;
  #stores = true;

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly lease: Lease,
    private readonly signal: AbortSignal,
  ) {
    const { steps, sends = [], waits = [] } = lease.job;
    const stored = [
      ...steps.map(({ value }) => value),
      ...[...sends, ...waits.map(({ unsent }) => unsent)].map((send) => send?.list),
    ];
    this.#count = steps.length;
    this.#inlineRoom = stored.reduce((room, value) => room - inlineBytes(value), INLINE_BYTES);
  }

  /** Has steps run without being stored, once the job is done and its row is closed to them. */
  unstored(): this {
    this.#stores = false;
    return this;
  }

  async run(name: string, work: () => unknown): Promise<unknown> {
    const { lease } = this;
    this.useName(name);
    if (typeof work !== "function") {
      throw new PermanentError(`The step ${quote(name)} needs a function to call, not its value.`);
    }
    this.signal.throwIfAborted();
    const stored = lease.job.steps.find((step) => step.name === name);
    // The first attempt also gets the stored value, so all attempts see the same.
    if (!stored) return this.valueOf(await this.#add(name, work));
    const replay = this.valueOf(stored);
    this.replays.add(replay);
    return replay.finally(() => this.replays.delete(replay));
  }

  async valueOf({ name, value, encoding }: Step): Promise<unknown> {
    return decodeValue(name, {
      text: await this.persist(() => loadText(this.engine, value)),
      encoding,
    });
  }

  /**
   * Enqueues jobs, and returns their ids. The list is stored before any of it is sent. If an
   * attempt is cut short, the next one sends the rest of that list, whatever items it is given.
   */
  send(name: string, target: QueueTarget<unknown>, items: SendItem[]): Promise<string[]> {
    const { engine, lease } = this;
    const send = async (): Promise<string[]> => {
      const earlier = lease.job.sends?.find((stored) => stored.name === name)?.list;
      const check = earlier ? undefined : checkList(engine, name, target, items);
      const text = (await this.persist(check ?? (() => loadText(engine, earlier)))) as string;
      const list = (earlier ?? (await this.store(text))) as StoredJson;
      if (!earlier) await this.note(name, { send: { name, list } });
      try {
        const ids = await this.persist(() => sendList(engine, lease.job, name, text, target));
        this.#inlineRoom += inlineBytes(list);
        return ids;
      } catch (error) {
        // With none of it sent, the handler is free to send something else, or nothing.
        if (!earlier && error instanceof UnsentList) await this.note(name, { unsend: name });
        throw error;
      }
    };
    return this.run(name, send) as Promise<string[]>;
  }

  /** Sends the rest of any list that was cut short, and that the handler has not sent again. */
  async finishSends(): Promise<void> {
    for (const { name } of this.lease.job.sends ?? []) await this.send(name, "", []);
  }

  useName(name: string): void {
    if (typeof name !== "string" || name === "" || name.length > MAX.stepNameCharacters) {
      const given = typeof name === "string" ? quote(name) : `a ${typeof name}`;
      throw new PermanentError(
        `A step's name has 1 to ${MAX.stepNameCharacters} characters, and is not ${given}.`,
      );
    }
    if (this.#used.has(name))
      throw new PermanentError(`The step name ${quote(name)} is used twice.`);
    this.#used.add(name);
    this.begun++;
  }

  /** Counts a step that is not stored yet against the job's limit. */
  addOne(): void {
    if (this.#count >= MAX.steps)
      throw new PermanentError(`A job may have ${MAX.steps} steps at most.`);
    this.#count++;
  }

  async #add(name: string, work: () => unknown): Promise<Step> {
    this.addOne();
    let returned: unknown;
    try {
      returned = await runInStep(this, work);
    } catch (error) {
      // A step that failed has not run once yet, so the handler may try it again.
      this.#count--;
      this.#used.delete(name);
      throw error;
    }
    const { text, encoding } = encodeValue(returned);
    const value = await this.store(text);
    const step = { name, at: this.engine.clock.now(), value, encoding };
    await this.note(name, { step });
    return step;
  }

  async store(text: string | undefined): Promise<StoredJson | undefined> {
    if (!this.#stores) return text;
    const { engine, queue, lease } = this;
    const room = this.#inlineRoom;
    const bytes = inlineBytes(text);
    if (bytes <= room) this.#inlineRoom -= bytes;
    return this.persist(() => storeJson(engine, queue, lease.job.id, text, room));
  }

  async note(name: string, event: LeaseUpdate): Promise<void> {
    if (!this.#stores || (await this.persist(() => this.lease.update(event)))) return;
    this.signal.throwIfAborted();
    throw new Error(`The step ${quote(name)} ended after its attempt did.`);
  }

  persist<T>(work: () => Promise<T>): Promise<T> {
    return persistUntilAborted(this.engine, this.signal, work);
  }
}

function inlineBytes(value: StoredJson | undefined): number {
  return typeof value === "string" ? toBytes(value).length : 0;
}
