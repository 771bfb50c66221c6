/**
 * The waits of one run. A wait that has ended is a step, and gives its value. Any other gives a
 * promise that never settles, so no `catch` can swallow it. Once the handler can get no further
 * without one of those, the run ends and the job is suspended.
 *
 * Waits give their values one at a time, in the order in which they were stored. So a race has the
 * same winner in every run.
 */
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { z } from "zod";
import { sleep } from "../base/clock.js";
import { describeIssues, orRefusal, PermanentError, Refusal } from "../base/errors.js";
import { parsingJson } from "../base/json.js";
import { dataOf, jsonPayload } from "../base/payload.js";
import { isInStep } from "../base/scope.js";
import { inSlices } from "../base/slices.js";
import { all } from "../base/tasks.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { ChildOutcome, WaitType } from "../model/api.js";
import { ChildFailed } from "../model/child-failed.js";
import type { QueueTarget, SendItem, WaitOptions } from "../model/definition.js";
import { isComplete, type Tally } from "../model/family.js";
import type { Job, Step, Wait } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { EventName, Seconds } from "../model/settings.js";
import type { AttemptResult } from "../model/transitions.js";
import { beginWaits, changeWait, endWaits, eventOf, waitOf } from "../model/waits.js";
import { findQueue } from "../records/queue-records.js";
import { requireQueue } from "../records/queues.js";
import { loadText } from "../records/values.js";
import {
  cancelIfUnwanted,
  childList,
  collectOutcomes,
  familyOf,
  openTally,
  redriveChild,
  sendChildren,
} from "./children.js";
import type { Lease } from "./lease.js";
import { nameOf, parseList } from "./send-list.js";
import type { StartedWork } from "./started-work.js";
import type { Steps } from "./steps.js";
import type { WatchedPromise } from "./watched-promise.js";

const SleepTime = z.union(
  [Seconds, z.date().max(Date.UTC(10_000, 0))],
  "must be 0 to ten years in seconds, or a valid Date",
);
const EventWait = z.object({
  name: EventName,
  options: z.strictObject({ timeoutSeconds: Seconds.optional(), schema: z.unknown().optional() }),
});

/** What one call of a wait asks for. */
interface Request extends Pick<Wait, "until"> {
  children?: { queue: string; count: number; list?: string };
  /** Gives the handler's value, once the wait has become this step. */
  value: (step: Step) => Promise<unknown>;
}

interface Call extends Request {
  name: string;
  type: WaitType;
  promise: WatchedPromise<unknown>;
  resolve: (value: unknown) => void;
  reject: (error: unknown) => void;
}

function check<T>(name: string, schema: z.ZodType<T>, value: unknown): T {
  const { data, error } = schema.safeParse(value);
  if (error)
    throw new PermanentError(
      `The wait ${quote(name)} is wrongly called. ${describeIssues(error.issues)}`,
    );
  return data;
}

export class Waits {
  /** Resolves if the run must end before its handler has. */
  readonly cutOff: Promise<AttemptResult>;
  #cutOff!: (result: AttemptResult) => void;
  #isClosed = false;
  /** The calls that storage has yet to be asked about, and all that have not given their values. */
  readonly #asked: Call[] = [];
  readonly #open = new Set<Call>();
  #isServing = false;
  /** The waits that threw their child's failure, each with how many steps had begun by then. */
  readonly #failures = new Map<string, number>();

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly lease: Lease,
    private readonly steps: Steps,
    private readonly work: StartedWork,
  ) {
    this.cutOff = new Promise((resolve) => (this.#cutOff = resolve));
  }

  /** The waits whose children's failures the handler has done nothing about. */
  get unhandledFailures(): string[] {
    return [...this.#failures].flatMap(([name, begun]) => (begun === this.steps.begun ? name : []));
  }

  /** The waits whose children have not all been sent. */
  get unsent(): string[] {
    return [...this.#open].flatMap(({ name }) =>
      waitOf(this.lease.job, name)?.unsent ? name : [],
    );
  }

  /** No wait settles after this. */
  close(): void {
    this.#isClosed = true;
  }

  sleep(name: string, time: number | Date): Promise<unknown> {
    return this.#call(name, "sleep", () => {
      const given = check(name, SleepTime, time);
      const now = this.engine.clock.now();
      const until =
        given instanceof Date ? Math.max(now, given.getTime()) : now + Math.ceil(given * 1000);
      return { until, value: async () => undefined };
    });
  }

  event(name: string, options: WaitOptions = {}): Promise<unknown> {
    return this.#call(name, "event", () => {
      const { timeoutSeconds } = check(name, EventWait, { name, options }).options;
      const until =
        timeoutSeconds === undefined
          ? undefined
          : this.engine.clock.now() + Math.ceil(timeoutSeconds * 1000);
      return { until, value: (step) => this.#eventData(step, options.schema) };
    });
  }

  /** With `isOnly`, the value is the one child's result. */
  children(
    name: string,
    target: QueueTarget<unknown>,
    items: SendItem[],
    isOnly = false,
  ): Promise<unknown> {
    return this.#call(name, "jobs", () => {
      const value = async (step: Step): Promise<unknown> => {
        const outcomes = (await inSlices(
          parsingJson(await this.#text(step.value)),
        )) as ChildOutcome[];
        const [only] = outcomes;
        if (!isOnly || !only) return outcomes;
        if (only.state === "done") return only.result;
        this.#failures.set(name, this.steps.begun);
        throw new ChildFailed(name, only);
      };
      // The first list that was stored is the one that counts.
      if (this.#stepOf(name) ?? waitOf(this.lease.job, name))
        return { children: { queue: nameOf(target) ?? "", count: 0 }, value };
      const { queue, requests } = parseList(name, target, items);
      return {
        children: { queue, count: requests.length, list: childList(requests, isOnly) },
        value,
      };
    });
  }

  #stepOf(name: string): Step | undefined {
    return this.lease.job.steps.find((step) => step.name === name);
  }

  async #text(stored: Step["value"]): Promise<string> {
    return (await this.steps.persist(() => loadText(this.engine, stored))) ?? "null";
  }

  async #eventData(
    { name, timedOut }: Step,
    schema: StandardSchemaV1 | undefined,
  ): Promise<unknown> {
    if (timedOut) return undefined;
    const payload = jsonPayload(await this.#text(eventOf(this.lease.job, name)?.data));
    const data = await orRefusal(() => dataOf(payload, schema));
    if (!(data instanceof Refusal)) return data;
    const message = `The event "${name}" does not fit its schema. ${data.message}`;
    this.#end({ type: "dead", reason: "invalid", error: { message } });
    return undefined;
  }

  #end(result: AttemptResult): void {
    this.close();
    this.#cutOff(result);
  }

  #call(name: string, type: WaitType, request: () => Request): Promise<unknown> {
    const { steps, work } = this;
    let settlers!: Pick<Call, "resolve" | "reject">;
    const promise = work.watch(new Promise((resolve, reject) => (settlers = { resolve, reject })));
    if (this.#isClosed) return promise;
    try {
      if (isInStep(steps))
        throw new PermanentError(
          `The wait ${quote(name)} is inside a step. Move it out of the step's function.`,
        );
      steps.useName(name);
      if (!this.#stepOf(name)) steps.addOne();
      const call = { name, type, promise, ...settlers, ...request() };
      this.#asked.push(call);
      this.#open.add(call);
      promise.onUse = () => this.#serve(name);
    } catch (error) {
      settlers.reject(error);
    }
    this.#serve(name);
    return promise;
  }

  #serve(name: string): void {
    if (this.#isServing || this.#isClosed) return;
    this.#isServing = true;
    void this.work.add(
      name,
      this.#giveValues().finally(() => (this.#isServing = false)),
    );
    void this.work.settle().then(() => {
      const names = [...this.#open].flatMap(({ name, promise }) =>
        promise.isBlocking ? name : [],
      );
      if (names.length > 0 && !this.#isServing)
        this.#end({ type: "waiting", names: [...new Set([...this.unsent, ...names])] });
    });
  }

  /** It never rejects: a failure goes to the call that it belongs to. */
  async #giveValues(): Promise<void> {
    const { engine, steps } = this;
    while (!this.#isClosed) {
      // The handler first gets as far as it can with the values that it has, or that are being read.
      await sleep(engine.clock, 0);
      if (steps.replays.size > 0) {
        await Promise.allSettled(steps.replays);
        continue;
      }
      const asked = this.#asked.splice(0).filter(({ name }) => !this.#stepOf(name));
      if (asked.length > 0) {
        await this.#ask(asked).catch((error: unknown) =>
          asked.forEach((call) => this.#fail(call, error)),
        );
        continue;
      }
      const open = new Map([...this.#open].map((call) => [call.name, call]));
      const step = this.lease.job.steps.find(({ name }) => open.has(name));
      const call = step && open.get(step.name);
      if (!call) return;
      this.#open.delete(call);
      // Earlier code may have stored a plain step under this name.
      const value = step.wait ? call.value(step) : steps.valueOf(step);
      await value.then((value) => this.#isClosed || call.resolve(value), call.reject);
    }
  }

  #fail(call: Call, error: unknown): void {
    if (this.#open.delete(call)) call.reject(error);
  }

  /** Stores the waits that are new, and turns those that have ended into steps. */
  async #ask(calls: Call[]): Promise<void> {
    const { engine, lease, steps } = this;
    const added: Wait[] = [];
    for (const { name, type, until, children } of calls.filter(
      ({ name }) => !waitOf(lease.job, name),
    )) {
      const list = await steps.store(children?.list);
      if (children) await steps.persist(() => requireQueue(engine, children.queue));
      added.push({
        name,
        type,
        until,
        unsent: children && list ? { ...children, list, from: 0 } : undefined,
      });
    }
    const { name } = calls[0] as Call;
    const parents = calls.filter(({ children }) => children);
    // Children are sent only once their list is stored.
    if (added.some(({ unsent }) => unsent))
      await steps.note(name, { edit: (job) => beginWaits(job, added) });
    const collected = (await all(parents.map((call) => this.#followChildren(call)))).flatMap(
      (step) => step ?? [],
    );

    const names = calls.map((call) => call.name);
    const edit = (job: Job, now: number): Job =>
      endWaits(beginWaits(job, added), names, collected, now);
    if (edit(lease.job, engine.clock.now()) !== lease.job) await steps.note(name, { edit });
  }

  /** Sends what is yet to be sent. Returns the wait's step if all the children have ended. */
  async #followChildren({ name, children }: Call): Promise<Step | undefined> {
    const { engine, queue, lease, steps } = this;
    const family = familyOf(lease.job, name);
    const wait = (): Wait => waitOf(lease.job, name) as Wait;
    const change = (part: Partial<Wait>): Promise<void> =>
      steps.note(name, { edit: (job) => changeWait(job, name, part) });
    const readTally = (): Promise<Tally> =>
      steps.persist(() => openTally(engine, queue, lease.job, wait()));
    const { unsent, redrives } = wait();
    if (unsent) {
      await readTally();
      // After a rename the handler names the new queue.
      const old = await steps.persist(() => findQueue(engine, unsent.queue));
      const rest =
        old && old.kind !== "retired" ? unsent : { ...unsent, queue: children?.queue ?? "" };
      try {
        await change(
          await steps.persist(() => sendChildren(engine, queue, lease.job, name, rest, true)),
        );
      } catch (error) {
        await cancelIfUnwanted(engine, queue, lease.job.id).catch(() => {});
        throw error;
      }
    }
    if (redrives) {
      await steps.persist(() => redriveChild(engine, family));
      await change({ redrives: undefined });
    }
    for (;;) {
      const { endedAt } = wait();
      const tally = await readTally();
      const outcomes = isComplete(tally)
        ? await steps.persist(() => collectOutcomes(engine, family))
        : undefined;
      if (outcomes) return { name, at: tally.at, wait: "jobs", value: await steps.store(outcomes) };
      if (endedAt === undefined) return undefined;
      // A child was redriven after all had ended. The last to end may tell us at any moment, so look again.
      await change({ endedAt: undefined });
    }
  }
}
