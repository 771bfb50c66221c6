import {
  idOf,
  type Begun,
  type Ended,
  type Entry,
  type Kind,
  type Outcome,
} from "../../model/journal.js";
import type { Result, Playback } from "./playback.js";
import { WatchedPromise, type Watcher } from "./watched-promise.js";

/** How a wait has ended. */
export interface Ending extends Omit<Outcome, "position"> {
  /** What the handler is given, if that has been worked out already. */
  result?: Result;
  /** Set if any later run would find the same outcome, even if this one did not store it. */
  isFinal?: boolean;
}

/** What a kind of call does. */
export interface Request {
  /** Does it, or goes on waiting for it, since the journal has no outcome for it. */
  start: (call: Call) => void;
  /** Gives the handler's value of an outcome that is no thrown error. */
  read: (entry: Ended, call: Call) => unknown;
  /** For a step or a send, does it without storing it. */
  unstored?: (call: Call) => Promise<unknown>;
  /** For a step that has an `undo`, in a job that is being undone. Each stores its success, or throws. */
  finish?: (call: Call) => Promise<void>;
  undo?: (call: Call, entry: Entry) => Promise<void>;
}

/** What a call tells its run. */
export interface CallListener {
  onUse(call: Call): void;
  onFailure: Watcher["onFailure"];
}

/** One call of a step, a send or a wait, in one run. */
export class Call implements Begun, Watcher {
  readonly id: string;
  readonly use: number | undefined;
  readonly within: string | undefined;
  began: number;
  lagMs?: number;
  isAdded?: boolean;
  serial?: number;
  /** The first of the uses of its name that failed just before this one, or else its own. */
  readonly firstUse: number;
  /** How many waits had ended in this run when it was made. */
  waitsEnded = 0;
  /** What the journal held of it when it was made, and its outcome once it has one. */
  known: Entry | undefined;
  ended: Ended | undefined;
  /** It is dropped once it has a value that nothing more depends on, since that may be large. */
  promise: WatchedPromise<unknown> | undefined = new WatchedPromise(this);
  /** The promise of the `job.race` that it is in, and what that does when it ends. */
  race?: { promise: WatchedPromise<unknown>; onEnd: () => void };
  /** Set if it was wrongly made, and so has failed without an entry. */
  isRefused?: boolean;
  /** Once it has been given its outcome, how many calls had been made before that. */
  givenAt: number | undefined;
  /** Set if it threw, or its children are not all done. */
  failure?: { error?: unknown; isHistory?: boolean; hasDeadChildren?: boolean };

  constructor(
    readonly kind: Kind,
    readonly name: string,
    readonly playback: Playback<Call>,
    /** The use of its name before this one. */
    readonly previous: Call | undefined,
    private readonly listener: CallListener,
  ) {
    this.use = previous && (previous.use ?? 0) + 1;
    this.within = playback.within;
    this.id = idOf(this);
    this.began = playback.began;
    this.firstUse = previous?.ended?.threw ? previous.firstUse : (this.use ?? 0);
  }

  get isWanted(): boolean {
    return !!(this.promise?.isWanted || this.race?.promise.isWanted);
  }

  /** Whether the handler waited for it, and has gone on without it. */
  get hasLost(): boolean {
    return !!(this.race?.promise ?? this.promise)?.isUsed && !this.isWanted;
  }

  settle(result: Result): void {
    if ("error" in result) this.promise?.fail(result.error);
    else if ("value" in result) this.promise?.resolve(result.value);
    this.race?.onEnd();
    if (!this.failure && this.kind !== "event") this.promise = undefined;
  }

  onUse(): void {
    this.listener.onUse(this);
  }

  onFailure(error: unknown, promise: WatchedPromise<unknown>): void {
    this.listener.onFailure(error, promise);
  }

  awaitDelivery(): Promise<unknown> {
    return this.playback.again(this.ended?.position ?? -1);
  }
}
