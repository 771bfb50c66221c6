/** Follows every job through every write, and holds each write to the promises. */
import {
  decodeRecord,
  effectOf,
  hasEnded,
  idempotencyKeyOf,
  moveOf,
  owesWork,
  placeIdOf,
  storageNameOf,
  toText,
  type Accepted,
  type Job,
  type JobContext,
  type QueueRecord,
  type ReceivedJob,
  type RowChange,
} from "../engine.js";
import type { Instance } from "../model/instance.js";
import { START, type World } from "../model/world.js";
import { checkNoBacklog } from "./at-once.js";
import { Debounces } from "./debounces.js";
import { GroupCancels } from "./groups.js";
import { Journals } from "./journals.js";
import { Limits } from "./limits.js";
import { Messages } from "./messages.js";
import { checkCopy } from "./moves.js";
import { Paths } from "./paths.js";
import { Rewinds } from "./rewinds.js";
import { Steps } from "./steps.js";
import { inLine, jobIn, orderIn, Structure } from "./structure.js";
import { checkTransition } from "./transitions.js";
import { Tries } from "./tries.js";
import { checkTurn } from "./turns.js";
import { Undos } from "./undos.js";
import { Waits } from "./waits.js";

/** An invocation takes jobs for a minute, and the last of them may then wait for the rate. */
const DRAIN_MS = 63_000;

/** What has happened to one incarnation of a job, in whichever queue. */
export interface Life {
  starts: number;
  deaths: number;
  /** By id, how often each call has rightly been forgotten, so that it is made anew. */
  rounds: Record<string, number>;
}

/** One incarnation of a job in one queue. */
export interface Entry {
  /** When a job of a lower priority was first claimed while this one waited. */
  passedAt?: number;
  queue: string;
  storageName: string;
  /** Its place among all inserts. */
  place: number;
  job: Job;
  /** The payload, unless a late insert brought the job back after its blob had gone with it. */
  text: string;
  changedAt: number;
  changedBy: Instance;
  life: Life;
  /** What a move made of it. */
  copy?: Entry;
  /** Whether it came back by a redrive or a late write, neither of which can be refused. */
  returned?: boolean;
  accepted?: boolean;
  removed?: boolean;
}

/** One claim of a job. */
export interface Run {
  entry: Entry;
  holder: string;
  instance: Instance;
  attempt: number;
  claimedAt: number;
  /** Its job's idempotency key when it was claimed. */
  key: string;
  /** Those of its job when it was claimed. */
  rounds: Life["rounds"];
  /** The end of its lease, as claimed and as last renewed. */
  firstLeaseEnd: number;
  leaseEnd: number;
  slotsIn?: string[];
  startedAt?: number;
  stoppedAt?: number;
  active?: boolean;
  isInWait?: boolean;
  /** Whether it was claimed to run its job's undos. */
  isUndoing?: boolean;
  /** Whether it gives up an undo or ends its children first, and so calls its handler after its start. */
  hasPrelude?: boolean;
  threw?: boolean;
  timedOut?: boolean;
  /** Whether a shutdown aborted its handler. */
  shutDown?: boolean;
  /** The verdict that its holder stored. */
  recorded?: string;
  /** Whether it met a fault and a shutdown, which leaves no time to repeat a write. */
  isStoppedInFault?: boolean;
  stepFailed?: boolean;
  /** The steps that it started and did not await. */
  owes?: string[];
  /** Under a batch handler, the runs of its call. */
  call?: Run[];
}

export class Ledger {
  /** In the order of their inserts. */
  readonly entries: Entry[] = [];
  /** By job id and holder, since a holder whose claim was cancelled goes on to another job. */
  readonly runs = new Map<string, Run>();
  /** What operators have asked for, such as `cancel <id>` or `discard *`. */
  readonly asked = new Set<string>();
  readonly limits: Limits;
  readonly steps: Steps;
  readonly journals = new Journals(this);
  readonly paths: Paths;
  readonly tries: Tries;
  readonly messages = new Messages(this);
  readonly rewinds = new Rewinds(this);
  readonly undos = new Undos(this);
  readonly debounces = new Debounces(this);
  readonly waits = new Waits(this);
  readonly groupCancels = new GroupCancels(this);
  /** When the settings of a queue in code were first stored. */
  readonly recordedAt = new Map<string, number>();
  readonly #structure = new Structure();
  readonly #deleted = new Set<string>();
  #rejoins = 0;
  readonly #watchers = new Set<(entry: Entry) => void>();

  constructor(readonly world: World) {
    this.limits = new Limits(world);
    this.paths = new Paths(world);
    this.tries = new Tries(world);
    this.steps = new Steps(world, this.journals);
    const { table, blobs } = world.store;
    table.onChange((partition, changes) => {
      try {
        this.#committed(partition, changes);
      } catch (error) {
        world.violation ??= error;
      }
    });
    const deleteBlob = blobs.delete;
    blobs.delete = async (name) => {
      await deleteBlob(name);
      for (const entry of this.stored()) this.#checkBlobs(entry);
    };
  }

  /** The jobs that have a row, in a queue that exists. */
  stored() {
    return this.entries.filter((entry) => !entry.removed && !this.#deleted.has(entry.storageName));
  }

  /** A moved job has an entry in each queue. With no queue named, this gives the latest. */
  entryOf(incarnation: string, queue?: string) {
    return this.entries.findLast(
      (entry) => entry.job.incarnation === incarnation && entry.queue === (queue ?? entry.queue),
    );
  }

  /** The stored jobs that have this one's queue and order key. */
  lineOf({ storageName, job }: Entry) {
    return this.stored().filter(
      (entry) => entry.storageName === storageName && orderIn(entry.job) === orderIn(job),
    );
  }

  unfinished() {
    return this.stored().filter(
      ({ job }) => !hasEnded(job) || owesWork(job) || job.leaseEnd || moveOf(job),
    );
  }

  /** The jobs of the queue "side" that match. */
  copies(matches: (job: Job) => unknown) {
    return this.entries.filter(({ queue, job }) => queue === "side" && matches(job));
  }

  /** The next job, other than a copy, that is written in `state`, or "moving", within `ms`. */
  nextToReach(state: string, ms: number, group?: string) {
    return new Promise<Entry | void>((resolve) => {
      this.world.clock.after(ms, resolve);
      this.#watchers.add((entry) => {
        const reached = state === "moving" ? moveOf(entry.job) : entry.job.state === state;
        const fits = reached && entry.job.group === (group ?? entry.job.group);
        if (fits && entry.queue !== "side") resolve(entry);
      });
    });
  }

  #committed(partition: string, changes: RowChange[]) {
    const { world } = this;
    const [shard, storageName] = partition.split("|");
    if (shard.length > 1) return changes.forEach((change) => this.#documentChanged(change));
    const deleted = this.#deleted.has(storageName);
    if (changes.length > 90) world.count("full transaction");
    for (const { key, before, after } of changes) {
      if (key.includes("|pack|") && after) {
        world.count(`${key.endsWith("|00") ? "shared" : "shrunk"} ${key.split("|")[0]} index row`);
      }
      if (!key.startsWith("job|") || (deleted && !after)) continue;
      const [old, job] = [before && jobIn(before), after && jobIn(after)];
      world.log(() => `${world.caller.instance.name} ${storageName} ${describe(job ?? old, !job)}`);
      const entry = old
        ? this.entryOf(old.incarnation, queueOf(storageName))
        : this.#inserted(storageName, job);
      Object.assign(entry, { job: job ?? old, removed: !job, changedAt: world.now });
      entry.changedBy = world.caller.instance;
      if (job?.debounce && job.debounce.sendId !== old?.debounce.sendId) {
        entry.text = this.#textOf(job) ?? "";
        if (!deleted) this.debounces.stored(entry, old);
      }
      // A redriven debounced job joins its key again, at the end.
      if (job?.debounce && old?.state === "dead" && job.state === "queued")
        entry.place = this.entries.length - 0.5 + ++this.#rejoins / 1000;
      // A job that resumes cannot be refused either.
      if (job?.isSuspended) entry.returned = true;
      if (job?.state === "running") this.#held(entry, deleted);
      // A worker that shuts down gives its result ahead, and a cancel leaves that as it is.
      const hasLeftRun = old?.state === "running" && !["running", "cancelled"].includes(job?.state);
      const hasResult = job?.lastResult && hasLeftRun;
      const run = hasResult && this.runs.get(job.id + job.holder);
      if (run) run.recorded = job.lastResult;
      if (run && job.lastResult === "waiting") run.active = false;
      // A cancel may come between the end of a run at its wait and the write that says so.
      const cancelled = job?.state === "cancelled" && this.runs.get(job.id + job.holder);
      if (cancelled?.isInWait) cancelled.active = false;
      if (job && old) this.journals.written(entry, old);
      if (job) this.waits.written(entry, old);
      if (deleted) continue;
      if (run) this.steps.recorded(run);
      if (job?.cancelRequested) world.count("job stopped by its group's cancel");
      for (const watcher of this.#watchers) watcher(entry);
      checkTransition(this, entry, old, job);
      if (job && old && hasEnded(job) && !hasEnded(old)) this.undos.ended(entry);
      if (job) this.#checkBlobs(entry);
    }
    if (!deleted) this.#structure.check(world, partition, changes);
  }

  #documentChanged({ key, before, after }: RowChange) {
    const { world } = this;
    world.log(
      () =>
        `${world.caller.instance.name} ${key} ${after?.fields.part0 && toText(after.fields.part0)}`,
    );
    if (!key.startsWith("queue|") || !after) return;
    const name = key.slice("queue|".length);
    const [old, record] = [before, after].map(
      (row) => row && decodeRecord<QueueRecord>(row.fields),
    );
    this.limits.changed(name, record);
    if (record.lastSettings && !old?.lastSettings) this.recordedAt.set(name, world.now);
    if (!old?.declaration || record.declaration) return;
    world.count("queue deleted");
    this.#deleted.add(storageNameOf(name, old));
    for (const entry of this.entries) this.#checkKept(entry);
  }

  #textOf({ payload }: Job) {
    const bytes = "blob" in payload ? this.world.store.blobs.peek(payload.blob)?.bytes : payload;
    return bytes && toText(bytes);
  }

  #inserted(storageName: string, job: Job) {
    const { world, entries } = this;
    const again = entries.some((entry) => entry.job.id === job.id && entry.removed);
    if (again) world.count("resubmitted after removal");
    const text = this.#textOf(job) ?? "";
    world.check(text || again, "a blob is written before its row", job.id);
    if ("blob" in job.payload) world.count("payload in a blob");
    const queue = queueOf(storageName);
    const original = entries.find((entry) => entry.job.incarnation === job.incarnation);
    const life = original?.life ?? { starts: 0, deaths: 0, rounds: {} };
    const entry = {
      queue,
      storageName,
      place: entries.length,
      job,
      text,
      life,
      returned: again,
    } as Entry;
    if (original) checkCopy(this, original, entry);
    entries.push(entry);
    this.steps.inserted(entry);
    this.#checkLength(entry);
    if (job.state === "running") checkNoBacklog(this, entry);
    return entry;
  }

  #checkLength(added: Entry) {
    const { world } = this;
    const { queue, storageName, job } = added;
    const maxLength = world.settingsOf(queue)?.maxLength;
    if (maxLength === undefined) return;
    const counted = this.stored().filter(
      (entry) => entry.storageName === storageName && !entry.returned && !hasEnded(entry.job),
    );
    const { length } = counted;
    // Blocked jobs must not keep out the children that they wait for.
    if (length > maxLength && job.parent?.orders && counted.some((entry) => entry.job.blocked))
      return void (added.returned = true);
    world.check(length <= maxLength, "no submit takes a queue past `maxLength`", job.id);
    if (length === maxLength) world.count("maxLength reached");
  }

  #held(entry: Entry, deleted: boolean) {
    const { world } = this;
    const { id, holder, attempt, leaseEnd, slotsIn, undo, hasChildren } = entry.job;
    const run = this.runs.get(id + holder);
    if (run) return void (run.leaseEnd = leaseEnd);
    const { instance } = world.caller;
    const claim = {
      entry,
      holder,
      instance,
      attempt,
      firstLeaseEnd: leaseEnd,
      leaseEnd,
      slotsIn,
      claimedAt: world.now,
      rounds: entry.life.rounds,
      key: idempotencyKeyOf(entry.job),
      isUndoing: !!undo,
      hasPrelude: undo && (undo.givesUp || hasChildren),
    };
    this.runs.set(id + holder, claim);
    if (deleted) return;
    // A call passes the jobs that may not share it, and those that wait to fill another.
    if (!entry.job.call) checkTurn(this, claim);
    if (!orderIn(entry.job)) return;
    const line = this.lineOf(entry).sort((a, b) => a.place - b.place);
    const first = line.find(({ job }) => inLine(job));
    world.check(first === entry, "an order key's jobs start in the order accepted", id);
    if (line[0] !== entry) world.count("follower started");
  }

  #checkBlobs({ job, text }: Entry) {
    if (effectOf(job, "erase")) return;
    const present = this.journals.blobsOf(job).every((name) => this.world.store.blobs.peek(name));
    this.world.check(present || !text, "no blob that a job refers to is missing", job.id);
  }

  #checkKept({ accepted, removed, storageName, job }: Entry) {
    if (!accepted || removed || !this.#deleted.has(storageName) || this.asked.has("force")) return;
    const ended = job.state === "done" || job.state === "cancelled";
    this.world.check(ended, "only a forced delete takes an unfinished or dead job", job.id);
  }

  /** The jobs that had this id at some time since a request began, for a reply that gives only the id. */
  entriesSince(beganAt: number, queue: string, id: string, text: string) {
    const all = this.entries.filter((entry) => entry.queue === queue && entry.job.id === id);
    this.world.check(all.length > 0, "an accepted job is stored", id);
    const meant = all.filter((entry) => entry.text === text && entry.changedAt >= beganAt);
    return meant.length > 0 ? meant : all.slice(-1);
  }

  /** A producer has been told that `text` is kept as this job. */
  accepted({ job, queue, duplicate }: Accepted, text: string) {
    const entry = this.entryOf(job.incarnation, queue.name);
    const kept = entry && (entry.text === text || !entry.text);
    this.world.check(kept, "an accepted job is stored, with its own payload", job.id);
    if (duplicate) this.world.count("duplicate submit");
    entry.accepted = true;
    this.#checkKept(entry);
    return entry;
  }

  handlerStarts(instance: Instance, { id, queue, idempotencyKey, attempt, text }: JobContext) {
    const { world } = this;
    const run = [...this.runs.values()].findLast(
      (run) =>
        run.key === idempotencyKey &&
        run.entry.queue === queue &&
        run.instance === instance &&
        run.attempt === attempt,
    );
    const { entry } = run;
    // With clocks apart, a lease can be taken while its holder still thinks that it has time.
    const mayBeLate = world.skewMs > 0 && world.now + world.skewMs >= run?.leaseEnd;
    world.check(entry.job.state !== "done" || mayBeLate, "a done job never runs again", id);
    const holds = entry.job.holder === run?.holder;
    world.check(holds || mayBeLate, "only the holder starts a handler", id);
    world.check(!instance.told, "nothing starts after a shutdown has begun", id);
    const drainedMs = world.now - instance.drainedAt - instance.stalledMs;
    world.check(drainedMs <= DRAIN_MS, "a drained instance soon starts no more jobs", id);
    if (drainedMs > 0) world.count("job started on a drained instance");
    return this.#starts(run, id, text);
  }

  /** The handler has ended or been told to. Limits rest on that happening while the lease lasts. */
  handlerStops(run: Run) {
    // A call goes on without a job that is cancelled, and only an order key must wait for it.
    const { job } = run.entry;
    if (run.call && job.state === "cancelled" && !orderIn(job)) run.active = false;
    const { aheadMs, frozenUntil } = run.instance;
    const leaseEnd = run.leaseEnd - aheadMs;
    // A process that was frozen past the last end that it knew of first has two seconds to try a renewal.
    const inTime = this.world.now <= Math.max(frozenUntil + 2000, leaseEnd);
    this.world.check(inTime || !run.active, "a handler is aborted when its lease ends", run.holder);
    run.active = false;
    run.stoppedAt ??= this.world.now;
  }

  received({ id, receipt, bodyBase64 }: ReceivedJob) {
    return this.#starts(this.runs.get(id + receipt.split(".")[1]), id, atob(bodyBase64));
  }

  #starts(run: Run, id: string, text: string) {
    const { world } = this;
    world.log(() => `${run.instance.name} starts ${id.slice(0, 6)} as ${run.holder}`);
    world.check(run && run.startedAt === undefined, "each run has a claim of its own", id);
    world.check(text === run.entry.text, "a payload comes back as it went in", id);
    run.entry.life.starts++;
    run.startedAt = world.now;
    run.active = true;
    this.limits.starts(run);
    this.groupCancels.starts(run);
    return run;
  }
}

const queueOf = (storageName: string) => storageName.split(".")[0];

function describe(job: Job, removed: boolean) {
  const { state, reason, lastResult, holder, attempt, orderKey, sequence, blocked } = job;
  const waits = job.journal?.waits.map(placeIdOf);
  const lastLine = job.journal && JSON.stringify(job.journal.lines.at(-1))?.slice(0, 90);
  const marks = {
    waits,
    lastLine,
    outbox: job.outbox?.map(({ type }) => type),
    cancelRequested: job.cancelRequested,
    undo: job.undo && job.undo.state + (job.undo.givesUp ? ", gives up" : ""),
  };
  const shown = { reason, lastResult, holder, attempt, orderKey, sequence, blocked };
  const time = ((job.leaseEnd ?? job.runAt) - START) / 1000;
  return `${job.id.slice(0, 6)} ${removed ? "removed" : state} ${time} ${JSON.stringify({ ...shown, ...marks })}`;
}
