/**
 * The format of a wake-up: base64 of `quayside:<format>:<JSON>`. Neither form parses as JSON, so
 * it arrives intact under either `messageEncoding`.
 */
import { Base64 } from "js-base64";
import { z } from "zod";
import { toBytes } from "../base/text.js";
import { LIMITS } from "../storage/store.js";
import { FORMAT, formatOf, fromStored, toStored, type StoredJob } from "./format.js";
import { isJobId } from "./ids.js";
import type { Candidate } from "./job.js";
import { LANE_NAME, PLAIN_LANE } from "./lanes.js";

const PREFIX = "quayside:";

/** A copy of the row saves a read. It is only ever used to try a conditional write. */
const Entry = z.object({
  id: z.string().refine(isJobId),
  lane: z.string().regex(LANE_NAME).optional(),
  /** The job is debounced or suspended, so only its row can say whether its time has come. */
  reread: z.boolean().optional(),
  etag: z.string().optional(),
  job: z.custom<StoredJob>((job) => Object(job) === job).optional(),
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
]);
export type WakeUp = z.infer<typeof WakeUp>;

const TASKS: string[] = WakeUp.options.map(({ shape }) => shape.task.value);
const UnknownTask = z.object({ task: z.string().refine((task) => !TASKS.includes(task)) });

export function encodeWakeUp(wakeUp: WakeUp): string {
  const jobs = wakeUp.task === "run" ? wakeUp.jobs : [];
  const formats = jobs.map(({ job, lane, reread }) =>
    job ? formatOf(fromStored(job)) : (lane ?? reread) ? 2 : 1,
  );
  const format = Math.max(1, ...formats);
  return Base64.encode(`${PREFIX}${format}:${JSON.stringify(wakeUp)}`);
}

export type Decoded =
  | { kind: "current"; wakeUp: WakeUp; text: string }
  | { kind: "newer"; text: string }
  | { kind: "unreadable" };

/** Takes a message as either kind of host delivers it. `text` is the form to send again. */
export function decodeWakeUp(message: string): Decoded {
  try {
    const plain = message.startsWith(PREFIX) ? message : Base64.decode(message);
    const [head, format] = /^quayside:(\d+):/.exec(plain) ?? [];
    if (!head) return { kind: "unreadable" };
    const text = plain === message ? Base64.encode(plain) : message;
    if (Number(format) > FORMAT) return { kind: "newer", text };
    const json: unknown = JSON.parse(plain.slice(head.length));
    if (UnknownTask.safeParse(json).success) return { kind: "newer", text };
    return { kind: "current", wakeUp: WakeUp.parse(json), text };
  } catch {
    return { kind: "unreadable" };
  }
}

/** What base64 leaves of a message, less the envelope and a full pack's entries without copies. */
const COPY_BYTES = (LIMITS.messageBytes * 3) / 4 - 3200;

/** Lists a pack, with as many copies of rows as fit in one message. */
export function packEntries(candidates: Candidate[]): Entry[] {
  let room = COPY_BYTES;
  return candidates.map(({ id, known, lane = known?.job.lane }) => {
    const bare: Entry = { id, lane: lane === PLAIN_LANE ? undefined : lane };
    if (known?.job.debounce ?? known?.job.waitingFor) return { ...bare, reread: true };
    if (!known) return bare;
    const { etag, job } = known;
    const inline = job.payload instanceof Uint8Array ? job.payload : undefined;
    if ((inline?.length ?? 0) > room) return bare;
    const entry: Entry = inline
      ? {
          id,
          etag,
          job: { ...toStored(job), payload: undefined as never },
          payload: Base64.fromUint8Array(inline),
        }
      : { id, etag, job: toStored(job) };
    const bytes = toBytes(JSON.stringify(entry)).length;
    if (bytes > room) return bare;
    room -= bytes;
    return entry;
  });
}

export function unpackEntry({ id, lane, etag, job, payload }: Entry): Candidate {
  if (etag === undefined || job?.id !== id) return { id, lane };
  if (payload !== undefined) job.payload = Base64.toUint8Array(payload);
  return { id, known: { job: fromStored(job), etag } };
}
