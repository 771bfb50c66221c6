/**
 * The waits of one run. A wait that has ended is a step, and gives its value. Any other gives a
 * promise that never settles, so no `catch` can swallow it. Once the handler can get no further
 * without one of those, the run ends and the job is suspended.
 */
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { z } from "zod";
import { describeIssues, orRefusal, PermanentError, Refusal } from "../base/errors.js";
import { parseJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import { dataOf, jsonPayload } from "../base/payload.js";
import { isInStep } from "../base/scope.js";
import { quote } from "../base/text.js";
import type { ChildOutcome, WaitType } from "../model/api.js";
import { ChildFailed } from "../model/child-failed.js";
import type { QueueTarget, SendItem, WaitOptions } from "../model/definition.js";
import type { Job, Step } from "../model/job.js";
import { anyDate, EventName } from "../model/settings.js";
import { untouchable } from "../model/step-values.js";
import type { AttemptResult } from "../model/transitions.js";
import { changeWait, eventOf, waitOf } from "../model/waits.js";
import { loadText } from "../records/values.js";
import { childList } from "./children.js";
import { nameOf, parseList } from "./send-list.js";
import type { StartedWork } from "./started-work.js";
import { storeWaits, type Run, type WaitRequest } from "./store-waits.js";
import type { WatchedPromise } from "./watched-promise.js";

/** Seconds that are counted to a deadline are negative once it has passed. */
const Seconds = z.number().max(MAX.seconds);
const SleepTime = z.union(
  [Seconds, anyDate(z.date().max(Date.UTC(10_000, 0)))],
  "must be up to ten years in seconds, or a valid Date",
);
const EventWait = z.object({
  name: EventName,
  options: z.strictObject({ timeoutSeconds: Seconds.optional(), schema: z.unknown().optional() }),
});

/** What one call of a wait asks for. */
interface Request extends Omit<WaitRequest, "name" | "type"> {
  /** Gives the handler's value, once the wait has become this step. */
  value: (step: Step, promise: WatchedPromise<unknown>) => Promise<unknown>;
}

interface Call extends Request, WaitRequest {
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

/** A result that was left out does no harm until it is used, as with a step's value. */
function resultOf(name: string, { result, resultOmitted }: ChildOutcome): unknown {
  if (resultOmitted === undefined) return result;
  return untouchable(() => {
    throw new PermanentError(
      `The result of the child ${quote(name)} was not stored. ${resultOmitted}`,
    );
  });
}

export class Waits {
  #isClosed = false;
  /** The calls that have not given their values. */
  readonly #open = new Set<Call>();
  /** Those of them that storage has yet to be asked about. */
  readonly #toAsk: Call[] = [];
  #isChecking = false;
  /** The waits that threw their child's failure, each with how many steps had begun when the handler saw it, if it has. */
  readonly #failures = new Map<string, number | undefined>();
  #begunAtClose: number | undefined;

  constructor(
    private readonly run: Run,
    private readonly work: StartedWork,
    private readonly signal: AbortSignal,
    private readonly onCall: () => void,
    /** Called if the run must end before its handler has. */
    private readonly onCutOff: (result: AttemptResult) => void,
  ) {}

  /** The waits whose children's failures the handler has done nothing about. */
  get unhandledFailures(): string[] {
    const now = this.#begunAtClose;
    return [...this.#failures].flatMap(([name, begun = now]) => (begun === now ? name : []));
  }

  /** The waits that have not ended, and that some code is waiting for. */
  get blocking(): string[] {
    return [...this.#open].flatMap(({ name, promise }) => (promise.isBlocking ? name : []));
  }

  /** The waits whose children have not all been sent. */
  get unsent(): string[] {
    return [...this.#open].flatMap(({ name }) =>
      waitOf(this.run.lease.job, name)?.unsent ? name : [],
    );
  }

  /** No wait settles after this. */
  close(): void {
    this.#isClosed = true;
    this.#begunAtClose ??= this.run.steps.begun;
  }

  /** Stores which children the handler has gone on without, if that has changed. */
  noteAbandoned(): Promise<void> | undefined {
    const changes = [...this.#open].flatMap(({ name, promise }) => {
      const wait = waitOf(this.run.lease.job, name);
      const isAbandoned = (promise.awaited && !promise.isBlocking) || undefined;
      return wait?.type === "jobs" && wait.isAbandoned !== isAbandoned ? { name, isAbandoned } : [];
    });
    const edit = (job: Job): Job =>
      changes.reduce(
        (changed, { name, isAbandoned }) => changeWait(changed, name, { isAbandoned }),
        job,
      );
    return changes[0] && this.run.steps.note(changes[0].name, { edit });
  }

  #timeAfter(seconds: number): number {
    return this.run.engine.clock.now() + Math.max(0, Math.ceil(seconds * 1000));
  }

  sleep(name: string, time: number | Date): Promise<unknown> {
    return this.#call(name, "sleep", () => {
      const given = check(name, SleepTime, time);
      const until =
        given instanceof Date
          ? Math.max(this.#timeAfter(0), given.getTime())
          : this.#timeAfter(given);
      return { until, value: async () => undefined };
    });
  }

  event(name: string, options: WaitOptions = {}): Promise<unknown> {
    return this.#call(name, "event", () => {
      const { timeoutSeconds } = check(name, EventWait, { name, options }).options;
      const until = timeoutSeconds === undefined ? undefined : this.#timeAfter(timeoutSeconds);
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
      const value: Request["value"] = async (step, promise) => {
        const outcomes = parseJson(await this.#text(step.value)) as ChildOutcome[];
        const [only] = outcomes;
        if (!isOnly || !only) return outcomes;
        if (only.state === "done") return resultOf(name, only);
        // The loser of a race fails nobody.
        if (!promise.awaited) this.#failures.set(name, undefined);
        else if (promise.isBlocking) this.#failures.set(name, this.run.steps.begun);
        throw new ChildFailed(name, only);
      };
      // The first list that was stored is the one that counts.
      if (this.#stepOf(name) ?? waitOf(this.run.lease.job, name))
        return { children: { queue: nameOf(target) ?? "", count: 0 }, value };
      const { queue, requests } = parseList(name, target, items);
      return {
        children: { queue, count: requests.length, list: childList(requests, isOnly) },
        value,
      };
    });
  }

  #stepOf(name: string): Step | undefined {
    return this.run.lease.job.steps.find((step) => step.name === name);
  }

  async #text(stored: Step["value"]): Promise<string> {
    return (await this.run.steps.persist(() => loadText(this.run.engine, stored))) ?? "null";
  }

  async #eventData(
    { name, timedOut }: Step,
    schema: StandardSchemaV1 | undefined,
  ): Promise<unknown> {
    if (timedOut) return undefined;
    const payload = jsonPayload(await this.#text(eventOf(this.run.lease.job, name)?.data));
    const data = await orRefusal(() => dataOf(payload, schema));
    if (!(data instanceof Refusal)) return data;
    const message = `The event "${name}" does not fit its schema. ${data.message}`;
    this.#end({ type: "dead", reason: "invalid", error: { message } });
    return undefined;
  }

  #end(result: AttemptResult): void {
    this.close();
    this.onCutOff(result);
  }

  #call(name: string, type: WaitType, request: () => Request): Promise<unknown> {
    const { work } = this;
    const { steps } = this.run;
    let settlers!: Pick<Call, "resolve" | "reject">;
    const promise = work.watch(new Promise((resolve, reject) => (settlers = { resolve, reject })));
    this.onCall();
    if (this.#isClosed) return promise;
    try {
      if (isInStep(steps)) throw insideStep(name);
      steps.useName(name);
      if (!this.#stepOf(name)) steps.addOne();
      const call = { name, type, promise, ...settlers, ...request() };
      this.#open.add(call);
      promise.onUse = () => this.#onUse(call);
      // Storage is asked about new waits together, once the handler has had all that is stored.
      if (this.#stepOf(name)) this.#give(call);
      else if (this.#toAsk.push(call) === 1) this.#inTurn(name, Infinity, () => this.#askAll());
    } catch (error) {
      settlers.reject(error);
    }
    this.suspendIfBlocked();
    return promise;
  }

  #onUse(call: Call): void {
    const { name } = call;
    if (this.#failures.has(name))
      this.#failures.set(name, this.#failures.get(name) ?? this.run.steps.begun);
    if (isInStep(this.run.steps)) this.#fail(call, insideStep(name));
    this.suspendIfBlocked();
  }

  /** Ends the run if the handler is waiting for a wait once all the work under way has settled. */
  suspendIfBlocked(): void {
    if (this.#isChecking || this.#isClosed || this.#open.size === 0) return;
    this.#isChecking = true;
    void this.work.settle().then(() => {
      this.#isChecking = false;
      const { blocking } = this;
      if (blocking.length > 0 && this.run.steps.begun >= (this.run.lease.job.leastCalls ?? 0))
        this.#end({ type: "waiting", names: [...new Set([...this.unsent, ...blocking])] });
    });
  }

  /** `work` must not reject. */
  #inTurn(name: string, position: number, work: () => Promise<void>): void {
    void this.work.add(
      name,
      this.work.turns.take(position, () => (this.#isClosed ? undefined : work())),
    );
  }

  #give(call: Call): void {
    const step = this.#stepOf(call.name) as Step;
    this.#inTurn(call.name, this.run.lease.job.steps.indexOf(step), () =>
      // Earlier code may have stored a plain step under this name.
      (step.wait ? call.value(step, call.promise) : this.run.steps.valueOf(step)).then(
        (value) => {
          if (this.#open.delete(call) && !this.#isClosed) call.resolve(value);
        },
        (error: unknown) => this.#fail(call, error),
      ),
    );
  }

  #fail(call: Call, error: unknown): void {
    // A `catch` must not take the end of the attempt for the end of its wait.
    if (this.signal.aborted) this.#end({ type: "stopped" });
    else if (this.#open.delete(call)) call.reject(error);
  }

  async #askAll(): Promise<void> {
    const calls = this.#toAsk.splice(0).filter((call) => this.#open.has(call));
    const fail = (call: Call, error: unknown): void => this.#fail(call, error);
    await storeWaits(this.run, calls, fail).catch((error: unknown) =>
      calls.forEach((call) => fail(call, error)),
    );
    for (const call of calls) if (this.#open.has(call) && this.#stepOf(call.name)) this.#give(call);
  }
}

function insideStep(name: string): PermanentError {
  return new PermanentError(
    `The wait ${quote(name)} is inside a step. Move it out of the step's function.`,
  );
}
