import { PACK_JOBS } from "../base/limits.js";
import type { Block } from "../model/bookings.js";
import type { ShardCauses } from "../model/causes.js";
import type { Counter } from "../model/counts.js";
import type { Reservation } from "../model/limiter.js";
import { DueJobs } from "./due-jobs.js";
import { Gathering } from "./gathering.js";
import { Halves } from "./halves.js";

/** How long the state of a queue that this instance does not use is kept. */
const UNUSED_MS = 60 * 60_000;

/** What one instance keeps in memory about one queue. The truth is in storage. */
export class QueueState {
  usedAt = 0;

  /** Rises with each job that has no key, and chooses its shard. */
  keylessCount: number;
  /** The `runAt` that this instance last gave a new job, and how many jobs have had it. */
  readonly lastRunAt = { at: 0, jobs: 0 };
  /** Rises with each job that has a lane, and keeps the jobs of one millisecond in order. */
  readonly lastPlace = { at: 0, place: 0 };
  /** The ids left in the shared index rows that this instance wrote, by each row's prefix. */
  readonly sharedRows = new Map<string, string[]>();
  /** This instance's row of counts in each shard, by partition. */
  readonly counters = new Map<string, { key: string; etag: string; counter: Counter }>();
  /** The places under `maxLength` that this instance last booked. */
  block: Block | undefined;
  /** When this instance last marked the queue as active. */
  markedAt = -Infinity;
  /** The dead letters by cause, as last read from each shard. */
  readonly causes = new Map<string, ShardCauses>();

  readonly wakeUps = new Gathering();
  /** Whether storage had due jobs when this instance last asked, before it started one at once. */
  backlog: { exists: boolean; seenAt: number } | undefined;

  readonly due: DueJobs;
  readonly halves = new Halves();
  /** The revision of the queue's settings under which this instance last chose jobs. */
  revision: string | undefined;
  /** When a job last got its turn here. */
  startedAt = -Infinity;
  /** The jobs from their claim until their outcome is stored, and how many have an order key. */
  activeJobs = 0;
  orderedJobs = 0;
  /** The workers that are taken, and how many of them are past their claim. */
  busyWorkers = 0;
  attempts = 0;
  /** This queue's part of the engine's `payloadBytes`, and whether its next job must wait for more. */
  payloadBytes = 0;
  waitsForMemory = false;

  /** The slots of this instance's running jobs. */
  readonly heldSlots = new Set<string>();
  /** Reservations that have ended, and go back with the next request to the limiter. */
  readonly released: Reservation[] = [];
  /** How long it has lately taken from a reservation to the job's start. */
  leadMs = 0;
  /** When the limiter last answered. */
  askedAt = -Infinity;
  /** How many jobs to choose for the next request to the limiter. */
  nextAsk = 1;
  /** Whether this instance is the queue's leader, and whether a message has asked it to be. See model/lead.ts. */
  leads = false;
  takesOver = false;
  /** The other queues of the shared limit that this instance has yet to wake. One that needs only a nudge is awake somewhere. */
  readonly calls = new Map<string, "call" | "nudge">();

  /** The scheduler's loop, while it runs. `invocation` is the one that it runs under. */
  loop: { invocation: object; ended: Promise<void> } | undefined;
  /** Whether anything has happened since the loop last looked. */
  hasNews = false;
  /** Until when this instance is ready to take over from another, though it has no job to start. */
  standbyUntil = 0;
  /** When this instance last sent for a successor. */
  calledAt = -Infinity;

  /** `id` is random. It names this instance's scheduler, and has it begin on a shard of its own. */
  constructor(
    readonly name: string,
    readonly id: string,
  ) {
    this.due = new DueJobs(id);
    this.keylessCount = PACK_JOBS * parseInt(id.charAt(0), 16);
  }

  isStale(now: number): boolean {
    return now - this.usedAt > UNUSED_MS && this.activeJobs === 0 && !this.loop;
  }
}
