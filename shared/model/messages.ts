/**
 * The format of a wake-up: base64 of `quayside:<format>:<JSON>`. Neither form parses as JSON, so
 * it arrives intact under either `messageEncoding`.
 */
import { z } from "zod";
import { fromBase64, jsonBytes, toBase64, toBytes, toText } from "../base/text.js";
import { LIMITS } from "../storage/store.js";
import { FORMAT } from "./format.js";
import { isJobId } from "./ids.js";
import type { Candidate, Job } from "./job.js";
import { LANE_NAME, PLAIN_LANE } from "./lanes.js";

const PREFIX = "quayside:";

/** A copy of the row saves a read. It is only ever used to try a conditional write. */
const Entry = z.object({
  id: z.string().refine(isJobId),
  lane: z.string().regex(LANE_NAME).optional(),
  etag: z.string().optional(),
  job: z.custom<Job>((job) => Object(job) === job).optional(),
  payload: z.string().optional(),
});
type Entry = z.infer<typeof Entry>;

/** The stored name of the task that has a queue's scheduler look for due jobs. */
export const TAKE = "pump";

const WakeUp = z.discriminatedUnion("task", [
  /** Run these jobs. With `at`, they are not due before then. */
  z.object({
    task: z.literal("run"),
    queue: z.string(),
    at: z.number().optional(),
    jobs: z.array(Entry),
  }),
  /** Tend these jobs at that time, and run those that are then due. */
  z.object({
    task: z.literal("look"),
    queue: z.string(),
    at: z.number().optional(),
    ids: z.array(Entry.shape.id),
  }),
  /** Start the queue's parked jobs. `shard` and `after` continue an earlier message. */
  z.object({
    task: z.literal(TAKE),
    queue: z.string(),
    shard: z.int().min(0).max(15).optional(),
    after: z.string().optional(),
    /** The scheduler that sends for a successor. */
    successorOf: z.string().optional(),
  }),
  /** Continue the sweep of one queue, or else of what deleted queues left behind. */
  z.object({ task: z.literal("sweep"), queue: z.string().optional() }),
  z.object({ task: z.literal("schedules") }),
  z.object({ task: z.literal("migrate") }),
]);
export type WakeUp = z.infer<typeof WakeUp>;

/** Leaves out the copies of rows that do not fit in one message. */
export function encodeWakeUp(wakeUp: WakeUp): string {
  const text = encode(wakeUp);
  if (text.length <= LIMITS.messageBytes || wakeUp.task !== "run") return text;
  let room = COPY_BYTES;
  const jobs = wakeUp.jobs.map((entry) => {
    if (!entry.job) return entry;
    const bytes = jsonBytes(entry);
    if (bytes > room) return bareEntry(entry.id, entry.job.lane);
    room -= bytes;
    return entry;
  });
  return encode({ ...wakeUp, jobs });
}

function encode(wakeUp: WakeUp): string {
  return toBase64(toBytes(`${PREFIX}${FORMAT}:${JSON.stringify(wakeUp)}`));
}

export type Decoded =
  | { kind: "current"; wakeUp: WakeUp; text: string }
  | { kind: "newer"; text: string }
  | { kind: "unreadable" };

/** Takes a message as either kind of host delivers it. `text` is the form to send again. */
export function decodeWakeUp(
  message: string,
  upgrade: (stored: unknown, format: number) => unknown,
): Decoded {
  try {
    const plain = message.startsWith(PREFIX) ? message : toText(fromBase64(message));
    const [head, digits] = /^quayside:(\d+):/.exec(plain) ?? [];
    if (!head) return { kind: "unreadable" };
    const text = plain === message ? toBase64(toBytes(plain)) : message;
    const format = Number(digits);
    if (format > FORMAT) return { kind: "newer", text };
    const wakeUp = WakeUp.parse(upgrade(JSON.parse(plain.slice(head.length)), format));
    return { kind: "current", wakeUp, text };
  } catch {
    return { kind: "unreadable" };
  }
}

/** What base64 leaves of a message, less the envelope and a full pack's entries without copies. */
const COPY_BYTES = (LIMITS.messageBytes * 3) / 4 - 3200;

function bareEntry(id: string, lane: string | undefined): Entry {
  return { id, lane: lane === PLAIN_LANE ? undefined : lane };
}

/** Lists a pack, with copies of the rows whose payloads may fit in one message. */
export function packEntries(candidates: Candidate[]): Entry[] {
  let room = COPY_BYTES;
  return candidates.map(({ id, known, lane = known?.job.lane }) => {
    if (!known) return bareEntry(id, lane);
    const { etag, job } = known;
    if (!(job.payload instanceof Uint8Array)) return { id, etag, job };
    const bytes = (job.payload.length * 4) / 3;
    if (bytes > room) return bareEntry(id, lane);
    room -= bytes;
    return {
      id,
      etag,
      job: { ...job, payload: undefined as never },
      payload: toBase64(job.payload),
    };
  });
}

export function unpackEntry({ id, lane, etag, job, payload }: Entry): Candidate {
  if (etag === undefined || job?.id !== id) return { id, lane };
  const copy = payload === undefined ? job : { ...job, payload: fromBase64(payload) };
  return { id, known: { job: copy, etag } };
}
