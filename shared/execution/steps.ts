/** Steps: work whose value is stored, so that later attempts skip it. */
import { PermanentError } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { runInStep } from "../base/scope.js";
import { quote, utf8Length } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { QueueTarget, SendItem } from "../model/definition.js";
import type { FailedStep, Step, StoredJson } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { decodeValue, encodeValue } from "../model/step-values.js";
import type { LeaseUpdate } from "../model/transitions.js";
import { persistUntilAborted } from "../records/retry.js";
import { INLINE_BYTES, loadText, storeJson } from "../records/values.js";
import type { Lease } from "./lease.js";
import { checkList, sendList, UnsentList } from "./send-list.js";
import type { Turns } from "./turns.js";

/** The steps of one attempt. */
export class Steps {
  /** How many steps and waits this run has begun, stored ones included. */
  begun = 0;
  /** The failures from earlier runs that this run has yet to be given, and those of its own. */
  readonly #earlierFailures: FailedStep[];
  readonly #newFailures: { name: string; position: number; error: unknown }[] = [];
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
    private readonly turns: Turns,
    /** Called before a step's function is. If it returns a promise, the step waits for that. */
    private readonly beforeWork: () => Promise<void> | undefined,
  ) {
    const { steps, failedSteps = [], sends = [], waits = [] } = lease.job;
    const stored = [
      ...[...steps, ...failedSteps].map(({ value }) => value),
      ...[...sends, ...waits.map(({ unsent }) => unsent)].map((send) => send?.list),
    ];
    this.#earlierFailures = [...failedSteps];
    this.#count = steps.length + failedSteps.length;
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
    const failedAt = this.#earlierFailures.findIndex((failed) => failed.name === name);
    if (failedAt >= 0)
      return this.#failAgain(this.#earlierFailures.splice(failedAt, 1)[0] as FailedStep);
    // The first attempt also gets the stored value, so all attempts see the same.
    const step =
      lease.job.steps.find((stored) => stored.name === name) ?? (await this.#add(name, work));
    const value = this.valueOf(step);
    value.catch(() => {});
    return this.#inTurn(
      lease.job.steps.findIndex((stored) => stored.name === name),
      () => value,
    );
  }

  #inTurn<T>(position: number, work: () => Promise<T>): Promise<T> {
    return this.#stores ? this.turns.take(position, work) : work();
  }

  #failAgain(failed: FailedStep): Promise<never> {
    return this.#inTurn(failed.position, async () => {
      const error = await this.valueOf(failed);
      this.#used.delete(failed.name);
      throw failed.isPermanent ? Object.setPrototypeOf(error, PermanentError.prototype) : error;
    });
  }

  /** The step that threw this error, or the one that the handler gave as its `cause`. */
  nameOfFailed(thrown: unknown): string | undefined {
    const cause: unknown =
      thrown instanceof Error ? Object.getOwnPropertyDescriptor(thrown, "cause")?.value : undefined;
    return this.#newFailures.findLast(({ error }) => error === thrown || (cause && error === cause))
      ?.name;
  }

  /** Stores the failures that the handler has caught, so that the run after a wait takes the same path. */
  async keepFailures(): Promise<void> {
    const failedSteps = [...(this.lease.job.failedSteps ?? [])];
    for (const { name, position, error } of this.#newFailures) {
      this.addOne();
      const { text, encoding } = encodeValue(error);
      const isPermanent = error instanceof PermanentError || undefined;
      failedSteps.push({ name, position, value: await this.store(text), encoding, isPermanent });
    }
    const [first] = this.#newFailures;
    if (first) await this.note(first.name, { edit: (job) => ({ ...job, failedSteps }) });
  }

  async valueOf({ name, value, encoding }: Step | FailedStep): Promise<unknown> {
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
    const before = this.#stores && this.beforeWork();
    if (before) await before;
    let returned: unknown;
    try {
      returned = await runInStep(this, work);
    } catch (error) {
      // A step that failed has not run once yet, so the handler may try it again.
      this.#count--;
      this.#used.delete(name);
      const position = this.lease.job.steps.length - 0.5;
      return this.#inTurn(position, async () => {
        this.#newFailures.push({ name, position, error });
        throw error;
      });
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
  return typeof value === "string" ? utf8Length(value) : 0;
}
