/**
 * Groups dead letters by cause. To merge two causes loses data and to split one only annoys, so nothing
 * is merged in doubt.
 *
 * Dead letters can share a cause only if their errors have the same codes, and their steps and messages
 * the same shape. Then each part that differs is looked at. A code repeats, and splits the group. An id
 * differs each time, and is masked. A group is thus all that have one pattern, and its name says which
 * parts are masked. So whether a dead letter has a cause depends on no other, and does not change.
 */
import { groupBy } from "../base/tasks.js";
import { digest } from "../base/text.js";
import { CERTAIN, DOUBTFUL, LIKELY, MASK, SURE } from "./error-parts.js";
import { partsOfMessage, partsOfStep, type Part } from "./error-parts.js";
import type { Failure } from "./job.js";

export type LastError = Pick<Failure, "message" | "step" | "codes">;

export interface Cause {
  /** The error of the latest. */
  example: LastError;
  /** Where its masked parts are: a part's index, and for one inside a span `_` and its own. */
  masks: string[];
  count: number;
  /** The last few to die, newest first. */
  latest: { id: string; at: number }[];
}

/** What an instance has read of one shard's dead letters. */
export interface ShardCauses {
  causes: Cause[];
  count: number;
  newestKey: string;
  isPartial: boolean;
  /** The shard's counter of dead letters when they were read. */
  entered: number;
  left: number;
}

const LATEST_JOBS = 5;
const DIGEST_DIGITS = 12;

/** Stands for a plain word, so that a `#` in a selection never takes one. */
const WORD_MASK = "*";

/** More masked words than this would make one cause of messages that only have one length. */
const MOST_WORDS = 3;

export const CAUSE_NAME = new RegExp(`^[\\da-f]{${DIGEST_DIGITS}}(?:-\\d+(?:_\\d+)?)*$`);

/** No message has this, so it sets the step's parts apart. */
const STEP: Part = { text: "\n", kind: "fixed", evidence: Infinity };

function partsOf({ message, step }: LastError): Part[] {
  const parts = partsOfMessage(message);
  return step === undefined ? parts : [...parts, STEP, ...partsOfStep(step)];
}

const maskOf = ({ kind }: Part): string => (kind === "word" ? WORD_MASK : MASK);

/** Gives the text of each part, or what `mask` makes of it. */
function textsOf(parts: Part[], masks: string[], mask: (part: Part) => string): string[] {
  const textOf = (part: Part, place: string): string => {
    if (masks.includes(place) && part.kind !== "fixed") return mask(part);
    return part.inner?.map((inner, i) => textOf(inner, `${place}_${i}`)).join("") ?? part.text;
  };
  return parts.map((part, i) => textOf(part, String(i)));
}

export function patternOf({ example, masks }: Cause): { error: string; step?: string } {
  const [error = "", ...step] = textsOf(partsOf(example), masks, maskOf).join("").split(STEP.text);
  return { error, step: step.length > 0 ? step.join(STEP.text) : undefined };
}

export function nameOf({ example, masks }: Pick<Cause, "example" | "masks">): string {
  const texts = textsOf(partsOf(example), masks, ({ kind }) => `\0${kind}`);
  const hash = digest(JSON.stringify([example.codes ?? [], texts])).slice(0, DIGEST_DIGITS);
  return [hash, ...masks].join("-");
}

export function hasCause(error: LastError, name: string): boolean {
  return nameOf({ example: error, masks: name.split("-").slice(1) }) === name;
}

/** Whether masking some parts of a message gives this pattern. */
export function fitsPattern(message: string, pattern: string): boolean {
  const endsAfter = (parts: Part[], starts: number[]): number[] =>
    parts.reduce((ends, part) => {
      const past = (text: string): number[] =>
        ends.flatMap((at) => (pattern.startsWith(text, at) ? at + text.length : []));
      const masked = part.kind === "fixed" ? [] : past(maskOf(part));
      return [
        ...new Set([...masked, ...(part.inner ? endsAfter(part.inner, ends) : past(part.text))]),
      ];
    }, starts);
  return endsAfter(partsOfMessage(message), [0]).includes(pattern.length);
}

/** Whether the message, the step or a code holds the text, in any letter case. */
export function holds({ message, step = "", codes = [] }: LastError, text: string): boolean {
  return [message, step, ...codes].some((own) => own.toLowerCase().includes(text.toLowerCase()));
}

export function joinCauses(causes: Cause[], masks: string[]): Cause {
  const newest = causes.reduce((a, b) => ((b.latest[0]?.at ?? 0) > (a.latest[0]?.at ?? 0) ? b : a));
  return {
    example: newest.example,
    masks,
    count: causes.reduce((sum, { count }) => sum + count, 0),
    latest: causes
      .flatMap(({ latest }) => latest)
      .sort((a, b) => b.at - a.at)
      .slice(0, LATEST_JOBS),
  };
}

interface Member {
  cause: Cause;
  parts: Part[];
}

/** One part of each member of a group. */
interface Slot {
  place: string;
  partOf: (member: Member) => Part;
  /** The members by its value. */
  byValue: Member[][];
  /** Whether it is masked in a member already, which an earlier grouping of many has decided. */
  isMasked: boolean;
}

/** A span's tokens have slots of their own, so its value leaves them out. */
function valueOf({ text, inner }: Part): string {
  return inner?.map((part) => (part.kind === "token" ? "\0" : part.text)).join("") ?? text;
}

/** The slots that differ, or are masked. */
function openSlots(members: Member[]): Slot[] {
  const slotsAt = (place: string, partOf: Slot["partOf"]): Slot[] => {
    const { kind, inner = [] } = partOf(members[0] as Member);
    if (kind === "fixed") return [];
    const byValue = [...groupBy(members, (member) => valueOf(partOf(member))).values()];
    const isMasked = members.some(({ cause }) => cause.masks.includes(place));
    if (isMasked || byValue.length > 1) return [{ place, partOf, byValue, isMasked }];
    return inner.flatMap((part, i) =>
      part.kind === "token"
        ? slotsAt(`${place}_${i}`, (member) => partOf(member).inner?.[i] as Part)
        : [],
    );
  };
  const { parts } = members[0] as Member;
  return parts.flatMap((_, i) => slotsAt(String(i), (member) => member.parts[i] as Part));
}

function isId({ partOf, byValue, isMasked }: Slot): boolean {
  if (isMasked) return true;
  const parts = byValue.map(([member]) => partOf(member as Member));
  if (parts.every(({ evidence }) => evidence === CERTAIN)) return true;
  const counts = byValue.map((members) => members.reduce((sum, { cause }) => sum + cause.count, 0));
  const total = counts.reduce((sum, count) => sum + count);
  const most = counts.reduce((a, b) => Math.max(a, b));
  // If most values look like ids they speak for the rest, but not as much as if all did.
  const usual = parts.map(({ evidence }) => evidence).sort((a, b) => a - b)[parts.length >> 1];
  const needed = parts.every(({ evidence }) => evidence <= SURE)
    ? SURE
    : Math.max(usual ?? DOUBTFUL, LIKELY);
  const values = parts.length;
  if (most === 1) return values >= needed;
  // Several jobs may have one id. Words that repeat, though, are causes of their own.
  const isSpread = values >= 3 * needed && most <= total / 4;
  if (needed > SURE && parts.some(({ kind, inner }) => kind === "word" || inner))
    return isSpread && values > 0.75 * total;
  return isSpread || values >= 10 * needed;
}

function split(members: Member[]): Cause[] {
  const [first] = members as [Member];
  if (members.length === 1) return [first.cause];
  const slots = openSlots(members);
  const words = slots.filter(({ partOf }) => partOf(first).kind === "word");
  const others = first.parts.filter(({ kind }) => kind === "word").length - words.length;
  const isVague = words.length > MOST_WORDS || words.length >= others;
  const codes = slots.filter(
    (slot) => !isId(slot) || (isVague && words.includes(slot) && !slot.isMasked),
  );
  // The slot with the fewest values goes first, since the others may prove to be ids within each.
  const [code] = codes.sort((a, b) => a.byValue.length - b.byValue.length);
  if (code) return code.byValue.flatMap(split);
  const causes = members.map(({ cause }) => cause);
  return [
    joinCauses(
      causes,
      slots.map(({ place }) => place),
    ),
  ];
}

/** Takes single dead letters, and the groups of an earlier call too. */
export function groupCauses(causes: Cause[]): Cause[] {
  const members = causes.map((cause) => ({ cause, parts: partsOf(cause.example) }));
  const shapeOf = ({ cause, parts }: Member): string =>
    JSON.stringify([
      cause.example.codes ?? [],
      parts.map(({ kind, text }) => (kind === "fixed" ? [text] : kind)),
    ]);
  return [...groupBy(members, shapeOf).values()].flatMap(split);
}
