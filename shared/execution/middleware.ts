/**
 * The app's middleware round one run of a handler, which may have many jobs.
 *
 *     first ──next──> second ──next──> the handler, with its steps, probes and undos
 *       <── outcome ──┘  <── outcome ──┘
 *
 * Each `next` resolves once all that lies inside it has ended, or has been given up at the timeout.
 * A handler that ignores its signal is waited for until then, since it may still be using what a
 * middleware holds.
 */
import type { Clock } from "../base/clock.js";
import type { Engine } from "../engine/engine.js";
import type { AttemptError } from "../model/failures.js";
import type { Middleware, MiddlewareRun, RunOutcome } from "../model/middleware.js";
import type { Queue } from "../model/queue.js";
import type { AttemptResult } from "../model/transitions.js";

/** A webhook queue has none: its handler is not the app's, and needs nothing that the app holds. */
export function middlewareOf({ app }: Engine, { kind }: Queue): readonly Middleware[] {
  return kind === "code" ? app.middleware : [];
}

/** The run that a chain wraps. */
export interface Wrapped<Result> {
  /** Calls the handler, in the middleware's async context. It never rejects. */
  handle: () => Promise<Result>;
  /** What a middleware is told of a result. */
  outcomeOf: (result: Result) => RunOutcome;
  /** What follows from a middleware's throw. `inner` is the result of its `next`, if it called that. */
  resultOfThrow: (thrown: unknown, inner: Result | undefined) => Result;
}

export class MiddlewareChain<Result> {
  /** Each ends a part that is under way, outermost first: a middleware or, last of all, the handler. */
  readonly #ends: ((result: Result) => void)[] = [];
  #isInHandler = false;
  #isGivenUp = false;

  constructor(
    private readonly middleware: readonly Middleware[],
    private readonly about: MiddlewareRun,
    private readonly wrapped: Wrapped<Result>,
  ) {}

  /** Whether the handler has yet to start, or has ended. */
  get isInMiddleware(): boolean {
    return !this.#isInHandler;
  }

  /** Resolves once every middleware has returned, or been given up. It never rejects. */
  run(): Promise<Result> {
    return this.#enter(0);
  }

  /** For a timeout. Gives up the handler now, and the middleware that has not returned `afterMs` later. */
  giveUp(result: Result, clock: Clock, afterMs: number): () => void {
    this.#isGivenUp = true;
    this.#ends[this.middleware.length]?.(result);
    return clock.after(afterMs, () => this.#ends.toReversed().forEach((end) => end(result)));
  }

  #enter(depth: number): Promise<Result> {
    return new Promise((end) => {
      this.#ends[depth] = end;
      const middleware = this.middleware[depth];
      void (middleware ? this.#call(middleware, depth) : this.#handle()).then(end);
    });
  }

  async #handle(): Promise<Result> {
    this.#isInHandler = true;
    const result = await this.wrapped.handle();
    this.#isInHandler = false;
    return result;
  }

  async #call(middleware: Middleware, depth: number): Promise<Result> {
    const { outcomeOf, resultOfThrow } = this.wrapped;
    let inner: Promise<Result> | undefined;
    let hasEnded = false;
    const next = async (): Promise<RunOutcome> => {
      if (!inner && (hasEnded || this.#isGivenUp)) return { outcome: "stopped" };
      return outcomeOf(await (inner ??= this.#enter(depth + 1)));
    };
    try {
      await middleware(this.about, next);
      if (inner) return await inner;
      const name = middleware.name ? `"${middleware.name}"` : `at index ${depth}`;
      throw new Error(`The middleware ${name} returned without calling next().`);
    } catch (thrown) {
      hasEnded = true;
      const result = await inner;
      const told = result === undefined ? undefined : outcomeOf(result);
      // To throw the run's own error again changes nothing.
      const isSame = told?.outcome === "failed" && told.error === thrown;
      return isSame ? (result as Result) : resultOfThrow(thrown, result);
    }
  }
}

export function outcomeOf(result: AttemptResult): RunOutcome {
  switch (result.type) {
    case "done":
    case "waiting":
    case "postponed":
    case "stopped":
      return { outcome: result.type };
    case "released":
      return { outcome: "postponed" };
    case "interrupted":
      return { outcome: "stopped" };
    case "undone":
      return result.left ? failed(result.left) : { outcome: "done" };
    default:
      return failed(result.error);
  }
}

/** A failure that no code threw, such as `diverged`, is given one error for all who ask. */
function failed(error: AttemptError): RunOutcome {
  if (!("thrown" in error)) error.thrown = new Error(error.message);
  return { outcome: "failed", error: error.thrown };
}
