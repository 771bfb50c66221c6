/**
 * A job's outbox. No transaction spans two jobs, so a change that calls for a write elsewhere lists that
 * write in the job's own row, as an effect. Each effect is safe to repeat, and leaves the list once it is done.
 *
 *     effect      added when the job              does                                    done by
 *     report      ends, is redriven or is moved   tells its parent its state              whoever tends the job
 *     copy        dies                            sends `deadLetterQueue` its copy        whoever tends the job
 *     cancel      is stopped, or forgets a wait   cancels that wait's children            whoever tends the job
 *     leave       goes on without its children    frees the order keys of the dead ones   whoever tends the job
 *     move        is moved                        copies it to the other queue            the mover, or else at its time
 *     erase       is erased                       deletes all that is stored of it        whoever tends the job
 *     children    calls `run` or `runMany`        sends them, as far as there is room     its run, or else at its time
 *     send        calls `send` or `sendMany`      sends the follow-ups                    its run
 *     redrive     is redriven                     redrives the dead children of a wait    its run
 *
 * outbox/effects.ts does them.
 */
import type { JobState, Reason } from "./api.js";
import type { StoredJson } from "./stored-json.js";

/** The step or wait that an effect belongs to. `serial` tells the calls of one name apart. */
export interface CallName {
  name: string;
  serial?: number;
}

/** Each has `at` if there is a time at which it is due. */
export interface Effects {
  /** The state and round tell it from the report of an earlier change. */
  report: { at: number; state: JobState; round?: number };
  copy: { at: number; reason: Reason; queue?: string };
  /** Children that were still being sent may be stored until `repeatAt`. */
  cancel: CallName & { at: number; repeatAt?: number };
  leave: CallName & { at: number };
  move: { at: number; queue: string; storageName: string };
  erase: { at: number };
  /** Those of `list` from the position `from` on. They have a time once they have found their queue full. */
  children: CallName & {
    at?: number;
    queue: string;
    list: StoredJson;
    from: number;
    count: number;
    fullSince?: number;
  };
  send: CallName & { at?: never; list: StoredJson };
  redrive: CallName & { at?: never };
}

export type Effect<Type extends keyof Effects = keyof Effects> = {
  [One in Type]: { type: One } & Effects[One];
}[Type];

interface HasOutbox {
  outbox?: Effect[];
}

const OWED = new Set<Effect["type"]>(["report", "copy", "cancel", "leave", "erase"]);

/** Whether it follows from a change that has been made, and so is done at once. */
export function isOwed({ type }: Effect): boolean {
  return OWED.has(type);
}

/** Until it owes nothing, an ended job is not redriven, moved or removed. */
export function owesWork({ outbox }: HasOutbox): boolean {
  return !!outbox?.some(isOwed);
}

function slotOf(effect: Pick<Effect, "type"> & Partial<CallName>): string {
  return `${effect.type} ${effect.serial ?? 0} ${effect.name ?? ""}`;
}

/** The job's effect of a type: that of one call, or else its first. */
export function effectOf<Type extends keyof Effects>(
  { outbox }: HasOutbox,
  type: Type,
  call?: CallName,
): Effect<Type> | undefined {
  const found = outbox?.find((effect) => effect.type === type && (!call || isOfCall(effect, call)));
  return found as Effect<Type> | undefined;
}

export function isOfCall(effect: Effect, { name, serial = 0 }: CallName): boolean {
  return "name" in effect && effect.name === name && (effect.serial ?? 0) === serial;
}

export function callNameOf({ name, serial }: CallName): CallName {
  return { name, serial: serial || undefined };
}

export function sendsOf({ outbox = [] }: HasOutbox): Effect<"send">[] {
  return outbox.filter((effect) => effect.type === "send");
}

/** While a job has this, nothing else changes it. */
export function moveOf(job: HasOutbox): Effect<"move"> | undefined {
  return effectOf(job, "move");
}

/** Each takes the place of any effect of the same type and call. */
export function withEffects<Job extends HasOutbox>(job: Job, added: Effect[]): Job {
  if (added.length === 0) return job;
  const slots = new Set(added.map(slotOf));
  const kept = job.outbox?.filter((effect) => !slots.has(slotOf(effect))) ?? [];
  return { ...job, outbox: [...kept, ...added] };
}

export function withoutEffects<Job extends HasOutbox>(
  job: Job,
  chooses: (effect: Effect) => boolean,
): Job {
  if (!job.outbox?.some(chooses)) return job;
  const outbox = job.outbox.filter((effect) => !chooses(effect));
  return { ...job, outbox: outbox.length > 0 ? outbox : undefined };
}

/** The lists of follow-ups and children that have not all been sent. */
export function listsOf({ outbox = [] }: HasOutbox): StoredJson[] {
  return outbox.flatMap((effect) => ("list" in effect ? effect.list : []));
}
