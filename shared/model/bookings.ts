/** The rules by which places under `maxLength` are booked. enqueue/capacity.ts draws the protocol. */

/** How long a submit waits for other bookings, and how long a booking is worth waiting for. */
const WAIT_MS = 5000;
/** How long after its booking a submit may begin a write. */
export const STORE_MS = 60_000;
/** When the booking of an instance that crashed ends. Its last write has landed or failed by then. */
const BOOKING_MS = 2 * STORE_MS;

/** A booking has one spare place for each so many that it leaves free. With fewer, the queue is nearly full. */
const FREE_PER_SPARE = 64;
const MOST_SPARE = 100;

/** Instances take turns at a count that scans more rows than this. */
const CHEAP_ROWS = 64;
/** The rows that all instances' counts may scan in a second, when the queue is nearly full and when it is not. */
const NEAR_ROWS_PER_SECOND = 5000;
const FAR_ROWS_PER_SECOND = 50;
/** How long a count is used for. It misses the jobs that have since come in with no booking. */
const SHORTEST_USE_MS = 1000;
const LONGEST_USE_MS = 15_000;

interface Booking {
  id: string;
  /** Its places. */
  jobs: number;
  at: number;
  /** Set when a submit has failed, and storage may yet apply its writes. */
  failed?: boolean;
}

/** One reading of the queue's length. */
export interface Count {
  at: number;
  /** How many rows it scanned. */
  rows: number;
  /** This plus the bookings' `total` is the most places that can be taken, at any later time. */
  offset: number;
  /** The places in open bookings, which may have been unspent or in the length too. */
  open: number;
}

export interface Bookings {
  /** The bookings, under their stored name. */
  holds: Booking[];
  /** The running total of the places that were booked, less those that were given back unspent. */
  total: number;
  count?: Count;
  /** When an instance last began a count that is not cheap. */
  countingAt?: number;
  /** A submit may be waiting for room until then, so no booking has spare places. */
  scarceUntil?: number;
}

export const NO_BOOKINGS: Bookings = { holds: [], total: 0 };

/** A booking, as the instance that made it keeps it in memory. */
export interface Block {
  id: string;
  at: number;
  maxLength: number;
  /** The places that no submit has been given. */
  left: number;
  /** The submits that have places, and are still storing their jobs. */
  users: number;
  /** The jobs whose write failed, and may still take effect. */
  unclear: number;
  /** Set while later submits may have its places. A call ends that. */
  close?: () => Promise<void>;
}

export interface Ask {
  /** For the booking. */
  id: string;
  maxLength: number;
  /** The places that each submit needs, in order. */
  wanted: number[];
  askedAt: number;
  allowsSpare: boolean;
  /** The count that the last answer called for. */
  counted?: Count;
}

export interface Answer {
  /** The places booked. */
  places: number;
  /** Whether the jobs that these leave out are refused. Otherwise their submits ask again. */
  isFinal?: boolean;
  /** Set if the asker must first count the queue. These are the bookings before that count. */
  countAfter?: Bookings;
}

const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0);

const placesIn = (bookings: Booking[]): number => sum(bookings.map(({ jobs }) => jobs));

/** The places in the bookings that are about to be dropped. */
const openPlaces = ({ holds }: Bookings, now: number): number =>
  placesIn(holds.filter(({ at, failed }) => !failed && now < at + WAIT_MS));

/** The least time from the start of one count to the next. */
function gapMsAfter(count: Count | undefined): number {
  return count && count.rows > CHEAP_ROWS ? (1000 * count.rows) / NEAR_ROWS_PER_SECOND : 0;
}

function isRecent({ at, rows }: Count, now: number): boolean {
  const useMs = Math.max(SHORTEST_USE_MS, (1000 * rows) / FAR_ROWS_PER_SECOND);
  return Math.abs(now - at) < Math.min(useMs, LONGEST_USE_MS);
}

/** `length` must have been read after `before`, from the time `at`. */
export function countOf(
  before: Bookings,
  { length, rows }: { length: number; rows: number },
  at: number,
): Count {
  const offset = length + placesIn(before.holds) - before.total;
  return { at, rows, offset, open: openPlaces(before, at) };
}

/** Books what a count shows to be free, or calls for a new count. It is safe to repeat. */
export function book(
  stored: Bookings,
  { id, maxLength, wanted, askedAt, allowsSpare, counted }: Ask,
  now: number,
): { value: Bookings; result: Answer } {
  const made = stored.holds.find((booking) => booking.id === id);
  if (made) return { value: stored, result: { places: made.jobs } };

  const value = { ...stored, holds: stored.holds.filter(({ at }) => now < at + BOOKING_MS) };
  const count = counted ?? stored.count;
  const needed = sum(wanted);
  const deadline = askedAt + WAIT_MS;
  // Only a count that began after the submits did can refuse them.
  const isFresh = !!count && (!!counted || (count.at > askedAt && count.at <= now));
  const free =
    count && (isFresh || isRecent(count, now)) ? maxLength - count.offset - stored.total : 0;
  const doubtful = (count?.open ?? 0) + openPlaces(stored, now);
  const isExact = isFresh && (doubtful === 0 || free + doubtful <= 0);

  const gapMs = gapMsAfter(count);
  const isTurn = Math.abs(now - (stored.countingAt ?? -Infinity)) >= gapMs;
  const isSettled = isExact || free - needed >= (isFresh ? 0 : FREE_PER_SPARE);
  if (!counted && !isSettled && (isTurn || (now >= deadline && !isFresh))) {
    if (gapMs > 0) value.countingAt = now;
    return { value, result: { places: 0, countAfter: value } };
  }

  const isFinal = isExact || (isFresh && now >= deadline);
  let places = sum(divide(free, wanted, isFinal));
  const scarceUntil = stored.scarceUntil ?? 0;
  if (places === needed && allowsSpare && now >= scarceUntil)
    places += Math.min(Math.floor((free - needed) / FREE_PER_SPARE), MOST_SPARE);
  if (places < needed && isFresh && !isFinal && scarceUntil < deadline)
    value.scarceUntil = deadline + WAIT_MS;
  if (places > 0) {
    value.holds.push({ id, jobs: places, at: now });
    value.total += places;
  }
  // A cheap count is not worth a write of its own.
  if (places > 0 || gapMs > 0 || gapMsAfter(stored.count) > 0) value.count = count;
  return { value, result: { places, isFinal } };
}

/** Each submit's share of `places`. Unless `isFinal`, the list ends before the first that does not fit whole. */
export function divide(places: number, wanted: number[], isFinal = false): number[] {
  const shares: number[] = [];
  let left = Math.max(0, places);
  for (const jobs of wanted) {
    if (!isFinal && jobs > left) break;
    shares.push(Math.min(jobs, left));
    left = Math.max(0, left - jobs);
  }
  return shares;
}

/** Gives back a block's unspent places. Its unclear jobs stay booked until the booking expires. It is safe to repeat. */
export function drop(stored: Bookings, { id, left, unclear }: Block): Bookings | undefined {
  const own = stored.holds.find((booking) => booking.id === id && !booking.failed);
  if (!own) return undefined;
  const holds = stored.holds.filter((booking) => booking !== own);
  if (unclear > 0) holds.push({ ...own, jobs: unclear, failed: true });
  return { ...stored, holds, total: stored.total - left };
}
