import type { Engine } from "../engine/engine.js";
import type { Starter } from "../engine/starter.js";
import type { Job, Snapshot } from "../model/job.js";
import type { Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import type { Change, Outcome } from "../records/commit.js";

/** What an effect is done with. The jobs that it changes have outboxes too, so it is given the functions of tend.ts. */
export interface Tender {
  engine: Engine;
  /** Starts the jobs that an effect makes due, if an invocation that runs jobs does it. */
  starter?: Starter;
  changeJob: (queue: Queue, change: Change) => Promise<Outcome>;
  afterChange: (queue: Queue, outcome: Outcome) => Promise<void>;
  tend: (queue: Queue, known: Snapshot) => Promise<Outcome>;
}

/** What came of doing an effect. */
export interface Done {
  /** What is left of it, unless it is finished. */
  rest?: Effect;
  /** Another change to its job, which is stored in the same write. */
  edit?: (job: Job, now: number) => Job | undefined;
}
