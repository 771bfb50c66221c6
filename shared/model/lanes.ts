/**
 * A lane holds the jobs of one priority and tenant. The scheduler serves the highest priority that
 * has a due job, and goes round that priority's lanes in the order of their names.
 *
 * A name is a digit for the priority, and then a hash of the tenant or `z` for none. It is part of
 * the keys of the `queued` index, where the lanes lie in this order:
 *
 *     0<tenant>    low
 *     1<tenant>    high
 *     2            jobs of any other lane that are not due yet, by time
 *     3<tenant>    normal
 *     3z           normal with no tenant: the plain lane, which also holds its jobs that are not due
 *
 * So one read of an empty shard covers them all, and the lanes that outrank a priority lie together.
 */
import { digest } from "../base/text.js";
import { PRIORITIES } from "./priorities.js";

/** By rank. */
const DIGITS = "130";

export const NO_TENANT = "z";
export const PLAIN_LANE = `3${NO_TENANT}`;
export const DELAYED_LANE = "2";
export const LANE_NAME = /^[013]([\da-f]{16}|z)$/;

/** Its first digit names the shard of the tenant's jobs, and the next 16 name the tenant in a lane. */
export function tenantHash(tenant: string): string {
  return digest(JSON.stringify(["tenant", tenant]));
}

export function laneName(rank: number, tenantId: string): string {
  return DIGITS.charAt(rank) + tenantId;
}

/** What a job stores as its `lane`, which is nothing for the plain lane. */
export function laneFor(
  priority: (typeof PRIORITIES)[number] = "normal",
  tenant?: string,
): string | undefined {
  const tenantId = tenant === undefined ? NO_TENANT : tenantHash(tenant).slice(1, 17);
  const lane = laneName(PRIORITIES.indexOf(priority), tenantId);
  return lane === PLAIN_LANE ? undefined : lane;
}

export function rankOf(lane: string): number {
  return DIGITS.indexOf(lane.charAt(0));
}

export function tenantIdOf(lane: string): string {
  return lane.slice(1);
}

export function priorityOf({ lane = PLAIN_LANE }: { lane?: string }): (typeof PRIORITIES)[number] {
  return PRIORITIES[rankOf(lane)] ?? "normal";
}
