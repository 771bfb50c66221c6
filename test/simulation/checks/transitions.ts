/** Which writes to a job's row are allowed, and what must have happened before each. */
import { isDeepStrictEqual } from "node:util";
import {
  effectOf,
  hasEnded,
  placeIdOf,
  toText,
  waitTypeOf,
  type Job,
  type StoredJson,
} from "../engine.js";
import { checkHalving } from "./batches.js";
import type { Entry, Ledger, Run } from "./ledger.js";
import { checkOriginal } from "./moves.js";

const FIXED = ["id", "incarnation", "key", "orderKey", "tenant", "createdAt"];
/** A later send changes these in a debounced job, and a redrive gives it a new place. */
const FIXED_UNLESS_DEBOUNCED = ["group", "lane", "sequence"];

export function checkTransition(ledger: Ledger, entry: Entry, old?: Job, job?: Job) {
  const { world } = ledger;
  const { id } = entry.job;
  const check = (holds: unknown, promise: string) => world.check(holds, promise, id);
  const parent = ledger.waits.parentOf(entry.job);
  const byParent = {
    cancel: parent?.state === "cancelled" || parent?.undo,
    redrive: parent && effectOf(parent, "redrive"),
  };
  const hasLostRace = parent && ledger.journals.hasSucceeded(parent, { name: "late" });
  const asked = (action: string) =>
    byParent[action] || ["*", id, parent?.id].some((what) => ledger.asked.has(`${action} ${what}`));
  /** The furthest that any instance's clock has come. */
  const latest = world.now + world.skewMs;
  const settings = world.settingsOf(entry.queue);
  const unsure = lacksSettings(ledger, entry.queue);

  if (entry.copy) checkOriginal(ledger, old, job);
  // `checkCopy` has compared a moved job with its original.
  const moved = ledger.entryOf(entry.job.incarnation, "work")?.copy === entry;
  if ((entry.copy && !job) || (moved && !old)) return;

  if (old && effectOf(old, "erase")) {
    check(
      ledger.asked.has(`erase ${id}`) && hasEnded(old),
      "only an ended job is erased, if asked",
    );
    check(!job || effectOf(job, "erase"), "an erase is never called off");
    if (!job) return world.count(`erased ${old.state} job`);
    check(job.state === old.state, "a job that is being erased never runs");
  }
  if (!job) {
    world.count(old.state === "dead" ? "discarded" : "removed by retention");
    const retained = old.finishedAt + (settings?.retentionSeconds ?? 0) * 1000;
    check(old.state !== "queued" && old.state !== "running", "no unfinished job is lost");
    if (old.state === "dead")
      check(asked("discard") && !effectOf(old, "copy"), "a dead letter stays");
    else check(retained <= latest, "only an ended job is removed, and only past its retention");
    return;
  }
  if (job.state !== old?.state) world.count([job.state, job.reason].join(" ").trim());
  if (job.state === "dead" && old?.state !== "dead") {
    if (effectOf(job, "copy")) entry.life.deaths++;
    check(job.reason && job.errors.length > 0, "a dead letter explains itself");
    check(job.reason !== "diverged", "no job diverges under unchanged code");
    check(!effectOf(job, "copy") === !settings?.deadLetterQueue || unsure, "a death owes a copy");
    if (world.plan.focus === "killer") {
      check(
        entry.text.includes("killer"),
        "a job that kills its worker takes no neighbour with it",
      );
      world.count("killer stopped");
    }
  }
  if (!old) return;

  check(
    [...FIXED, ...(job.debounce ? [] : FIXED_UNLESS_DEBOUNCED)].every(
      (field) => old[field] === job[field],
    ),
    "what a submit decided never changes",
  );
  if (effectOf(old, "copy") && !effectOf(job, "copy")) {
    const copies = ledger.copies(
      ({ key, headers }) => headers?.["quayside-job"] && key.includes(job.incarnation),
    );
    const exact = copies.every(({ text }) => text === entry.text);
    if (unsure && copies.length < entry.life.deaths) entry.life.deaths--;
    check(copies.length === entry.life.deaths && exact, "each death is copied once");
    world.count("copied");
  }

  const move = `${old.state} to ${job.state}`;
  const spent = ["attempt", "failures", "interruptions"].map((n) => job[n] - old[n]).join();
  // Events and the ends of children are written by others than the holder, and so is the end of owed work.
  const holdersPart = (of: Job) => {
    const { state, holder, leaseEnd, attempt, progress, errors } = of;
    return [state, holder, leaseEnd, attempt, progress, errors, ledger.journals.of(of).entries];
  };
  if (job.undo?.state === "cancelled" && old.undo?.state !== "cancelled") {
    world.count(`${old.state} job cancelled with steps to undo`);
    check(asked("cancel") || hasLostRace, "no job is cancelled unasked");
    if (old.state === "queued")
      return check(job.state === "queued", "a cancel leaves the undos to a run");
  }
  if (old.state === "running" && isDeepStrictEqual(holdersPart(old), holdersPart(job))) return;
  if (old.state === "running" && (job.state !== "cancelled" || old.undo)) {
    return checkHolderWrite(ledger, entry, old, spent);
  }
  if (move === "dead to queued") {
    world.count("redriven");
    if (job.journal?.waits.some(({ isReopened }) => isReopened)) world.count("parent waits again");
    entry.returned = true;
    check(asked("redrive"), "a dead letter stays");
    check(job.failures === 0 && job.errors.length === old.errors.length, "a redrive starts afresh");
  } else if (move === "queued to running") {
    check(old.runAt <= latest, "no job starts early");
    check(old.runs > 0 || !(job.startedAt >= job.expiresAt), "no job starts after it expired");
    check(spent === "1,0,0", "a claim begins one attempt");
  } else if (move === "queued to cancelled" || move === "running to cancelled") {
    const expired = old.runs === 0 && old.expiresAt <= latest;
    check(
      job.reason === "expired" ? expired : asked("cancel") || hasLostRace,
      "no job is cancelled unasked",
    );
    world.count(move);
    if (hasLostRace) world.count("child cancelled by a race");
    if (byParent.cancel) world.count("child cancelled with its parent");
  } else {
    check(
      old.state === job.state && old.result?.toString() === job.result?.toString(),
      "an outcome is final",
    );
    check(spent === "0,0,0", "waiting costs no attempt");
  }
}

/** An instance without a queue in its code knows its `deadLetterQueue` only once that is stored. */
function lacksSettings({ world, recordedAt }: Ledger, queue: string) {
  const { build, stalledMs } = world.caller.instance;
  if (queue === "pull" || build.queues.includes(queue)) return false;
  return world.now - stalledMs - 5000 < (recordedAt.get(queue) ?? Infinity);
}

function checkHolderWrite(ledger: Ledger, entry: Entry, old: Job, spent: string) {
  const { world } = ledger;
  const { job, queue } = entry;
  const check = (holds: unknown, promise: string) => world.check(holds, promise, job.id);
  const run = ledger.runs.get(old.id + old.holder);
  const textOf = (value: StoredJson) =>
    typeof value === "string" ? value : toText(world.store.blobs.peek(value.blob).bytes);
  // The counts start again as a job begins to be undone, and as it gives up an undo.
  const isUndoTurn =
    old.cancelRequested || (job.undo && !old.undo) || (job.undo?.givesUp && !old.undo.givesUp);

  if (old.call && checkHalving(ledger, run, old, spent)) return;
  if (job.holder === undefined || job.lastResult === "interrupted") {
    world.count("lease expired");
    check(old.leaseEnd <= world.now + world.skewMs || job.lastResult, "a live lease is not taken");
    if (isUndoTurn) return;
    if (run.instance.told && queue !== "pull") {
      world.count("lease ended after a shutdown");
      // If storage fails, the row may never say that its holder was shutting down.
      if (spent === "-1,0,0") return;
      check(!world.calm, "a shutdown costs a job nothing");
    }
    check(!world.calm || queue === "pull", "no lease is lost without a fault");
    return check(spent === "0,0,1", "an interruption is no failure");
  }
  const message = job.errors.length > old.errors.length ? job.errors.at(-1).message : undefined;
  // A step's failure may be stored by a run that is then cut short. It fails one later attempt.
  const isReplayed = ledger.journals
    .onlyIn(old, job)
    .some(({ threw, error }) => threw && error === message);
  const own =
    job.holder === old.holder &&
    (queue === "pull" || world.caller.instance === run.instance) &&
    (job.state !== "done" || textOf(job.result).includes(run.holder)) &&
    (message === undefined ||
      !/^[0-9a-f]{16}$/.test(message) ||
      message === run.holder ||
      isReplayed);
  check(own, "a superseded holder records nothing");
  if (job.state === "running") return checkProgress(ledger, old, job);

  // The end of a wait may be stored with the verdict, and the counts then start again first.
  const hasWaited = ledger.journals.onlyIn(job, old).some((ended) => waitTypeOf(ended));
  const sinceWait = [job.attempt - old.attempt, job.failures, job.interruptions].join();
  const costs = (cost: string) => spent === cost || (hasWaited && sinceWait === cost);
  world.count(`verdict: ${job.lastResult}`);
  if (run.timedOut) world.count("timed out");
  if (job.lastResult === "released")
    check(!run.startedAt || run.isUndoing, "only a job that never ran is released");
  if (job.lastResult === "undone")
    return check(run.isUndoing, "only a job that is ending is undone");
  if (isUndoTurn) return checkUndoTurn(ledger, run, old);
  if (run.shutDown || job.lastResult === "stopped") {
    check(run.instance.told, "only a shutdown stops a job");
    check(job.state === "queued" && costs("-1,0,0"), "a shutdown costs a job nothing");
  } else if (["released", "postponed", "waiting"].includes(job.lastResult)) {
    check(costs("-1,0,0"), "waiting costs no attempt");
  } else if (job.state !== "done" && entry.text) {
    check(run.threw || run.timedOut || isReplayed, "only a handler's own failure costs an attempt");
  }
  if (job.lastResult === "failed" || job.lastResult === "requeued") {
    const spentAll = job.failures === (world.settingsOf(queue)?.attempts ?? 15);
    check(costs("0,1,0") && spentAll === (job.state === "dead"), "a job gets all its attempts");
  }
}

/** A holder's verdict has its job begin to be undone, or give up an undo. */
function checkUndoTurn({ world }: Ledger, { entry }: Run, old: Job) {
  const { job, queue } = entry;
  const check = (holds: unknown, promise: string) => world.check(holds, promise, job.id);
  check(
    job.failures + job.interruptions === 0 || old.cancelRequested,
    "each undo has the queue's attempts to itself",
  );
  if (old.cancelRequested) return;
  const wasLast =
    job.lastResult === "failed" && old.failures + 1 === world.settingsOf(queue).attempts;
  check(wasLast || job.lastResult === "dead", "a job gets all its attempts");
}

/** The counts start again when a wait ends, and that of failures also when a step that failed succeeds. */
function checkProgress({ world, journals }: Ledger, old: Job, job: Job) {
  const ended = journals.onlyIn(job, old);
  const hasWaited = ended.some((entry) => waitTypeOf(entry));
  const hasRecovered = ended.some(
    (entry) => !entry.threw && journals.of(old).entries.get(placeIdOf(entry))?.hasFailed,
  );
  // An undo that ends is progress too, and so is a step that was left under way.
  const hasUndone =
    old.undo &&
    job.failures + job.interruptions === 0 &&
    !isDeepStrictEqual(journals.of(old).entries, journals.of(job).entries);
  const isFree =
    job.attempt === old.attempt &&
    (job.failures === old.failures || (job.failures === 0 && (hasWaited || hasRecovered))) &&
    (job.interruptions === old.interruptions || (job.interruptions === 0 && hasWaited));
  world.check(
    isFree || hasUndone,
    "a renewal costs nothing, and only progress clears a count",
    job.id,
  );
}
