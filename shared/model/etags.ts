/** Keeps one operator's edit from erasing another's, with HTTP's conditional requests. */
import { Refusal } from "../base/errors.js";
import { digest } from "../base/text.js";
import type { Job } from "./job.js";

/** The request headers `If-Match` and `If-None-Match`. With neither, an edit always applies. */
export interface Precondition {
  ifMatch?: string;
  ifNoneMatch?: string;
}

/** Equal values have equal tags, so no tag needs storing. */
export function etagOf(value: unknown): string {
  return `"${digest(JSON.stringify(value))}"`;
}

/** Stands for a job's payload, which only an edit or a debounced send changes. */
export function payloadEtag({ incarnation, editDigest, debounce }: Job): string {
  return etagOf([incarnation, editDigest ?? debounce?.sendId]);
}

/**
 * Whether the value is still as the edit's sender saw it. `current` and `next` are the
 * tags before and after the edit, or `undefined` where there is no value. An edit that changes
 * nothing passes, so that it can be repeated after a lost reply.
 */
export function meetsPrecondition(
  { ifMatch, ifNoneMatch }: Precondition,
  current: string | undefined,
  next: string | undefined,
): boolean {
  const matches = (tags: string): boolean =>
    current !== undefined && (tags.trim() === "*" || tags.includes(current));
  const holds = (!ifMatch || matches(ifMatch)) && !(ifNoneMatch && matches(ifNoneMatch));
  return holds || current === next;
}

/** Refuses an edit that does not meet its precondition. */
export function checkPrecondition(
  precondition: Precondition,
  subject: string,
  current: string | undefined,
  next: string | undefined,
): void {
  if (meetsPrecondition(precondition, current, next)) return;
  const advice = "Read the current value, and then make your change again.";
  throw new Refusal("edit_conflict", `Someone else has changed ${subject}. ${advice}`);
}
