/** Checks what a sender asks for, and makes a new job of it, without touching storage. */
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { NEW_JSON, STORED_JSON } from "../base/json.js";
import { MAX } from "../base/limits.js";
import { PayloadChecks, payloadOf, type Payload } from "../base/payload.js";
import { jsonBytes } from "../base/text.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import type { Starter } from "../engine/starter.js";
import type { Reason } from "../model/api.js";
import type { SendItem } from "../model/definition.js";
import { keyedId, orderIn, randomId } from "../model/ids.js";
import type { JobInput } from "../model/job.js";
import { laneFor } from "../model/lanes.js";
import { PRIORITIES } from "../model/priorities.js";
import type { Queue } from "../model/queue.js";
import { anyDate, Seconds } from "../model/settings.js";
import { debouncedId, traceOf, type SendOrigin } from "./newer-sends.js";

export const Label = z
  .string()
  .min(1, "must not be empty")
  .refine(
    (text) => text.length <= 2 * MAX.keyCharacters && [...text].length <= MAX.keyCharacters,
    `may have ${MAX.keyCharacters} characters at most`,
  );

/** Without an offset a time could mean any of 24, so it is refused. */
const IsoTime = z.iso.datetime({ offset: true });
export const Time = z
  .union([IsoTime, z.iso.datetime({ offset: true, precision: -1 }), anyDate()], {
    error: "must be an ISO 8601 time with an offset, such as 2031-03-09T14:30:00Z",
  })
  .transform((time) => new Date(time).getTime())
  .refine((time) => time >= 0 && time < Date.UTC(10_000, 0), "must lie between 1970 and 9999");

export const Priority = z.enum(PRIORITIES, 'must be "high", "normal" or "low"');

const Debounce = z
  .strictObject({ key: Label, seconds: Seconds.positive(), maxSeconds: Seconds.optional() })
  .refine(({ seconds, maxSeconds = seconds }) => maxSeconds >= seconds, {
    path: ["maxSeconds"],
    error: "must not be less than its seconds",
  });

/** What a producer may say about a job, in any of the ways to submit one. */
const JobOptions = z.strictObject({
  key: Label.optional(),
  delay: Seconds.optional(),
  runAt: Time.optional(),
  orderKey: Label.optional(),
  group: Label.optional(),
  expiresAt: Time.optional(),
  priority: Priority.optional(),
  tenant: Label.optional(),
  debounce: Debounce.optional(),
});

export interface JobRequest extends Pick<
  JobInput,
  "headers" | "routingKey" | "traceparent" | "parent" | "rerunOf"
> {
  payload: Payload;
  /** Checked against `JobOptions`. */
  options?: unknown;
  /** One of `ownKeys`, in place of a caller's key. Any job that already has it is a duplicate. */
  ownKey?: string;
  origin?: SendOrigin;
}

export interface SubmitOptions {
  /** The key names an event, so any job that already has it is a duplicate, whatever it holds. */
  keyNamesEvent?: boolean;
  /** The sender cannot mend a payload, so one that is not valid is kept as a dead letter. */
  keepInvalid?: boolean;
  /** The sender cannot be refused, so `maxLength` and a failed wake-up do not stop the submit. */
  unrefusable?: boolean;
  /** The requests have passed `checkBatch`, and some may have been stored since. */
  checked?: boolean;
  /** The sender did not choose the queue, so a refusal must name it. */
  namesQueue?: boolean;
  /** Stores the job as a dead letter. */
  dead?: Death;
  /** Shared by the jobs of one request. */
  checks?: PayloadChecks;
  /** Starts the new jobs on this instance, if it can. */
  starter?: Starter;
}

export interface Death {
  reason: Reason;
  message: string;
}

export interface NewJob {
  input: JobInput & { payload: Uint8Array };
  runAt: number;
  hasOwnKey: boolean;
  origin?: SendOrigin;
  dead?: Death;
}

export async function newJob(
  engine: Engine,
  queue: Queue,
  {
    payload,
    options: given = {},
    ownKey,
    origin,
    headers,
    routingKey,
    traceparent,
    parent,
    rerunOf,
  }: JobRequest,
  options: SubmitOptions,
): Promise<NewJob> {
  const chosen = checked(JobOptions, given);
  checkCombination(chosen, options);
  if (parent && chosen.debounce)
    throw new Refusal("invalid_request", "A child job cannot have debounce.");
  if (parent?.orders?.includes(orderIn(queue, { ...chosen, debounce: undefined }) ?? "")) {
    const detail =
      "A child cannot have the orderKey of a job that waits for it, since it would never start.";
    throw new Refusal("invalid_request", detail);
  }
  const { debounce: wish, delay = wish?.seconds, runAt: at, key: givenKey = ownKey } = chosen;
  const { orderKey, group, expiresAt, priority, tenant } = chosen;
  const hasOwnKey = ownKey !== undefined;
  const now = engine.clock.now();
  const after = (seconds: number): number => now + Math.ceil(seconds * 1000);
  const runAt = at ?? (delay ? after(delay) : 0);
  // The key of an event or of a follow-up cannot name a job that other sends share. It names the send.
  const key = wish ? undefined : givenKey;
  const debounce = wish && {
    key: wish.key,
    until: after(wish.maxSeconds ?? 10 * wish.seconds),
    ...traceOf(engine, origin, givenKey),
  };
  const labels = { orderKey, tenant, debounce };
  // A dead letter's copy adds a few headers to those that a sender was allowed.
  checkSizes(payload, options.unrefusable ? undefined : headers);

  const { checks = new PayloadChecks() } = options;
  let { dead } = options;
  if (!dead && !options.checked) {
    // What can be neither refused nor mended is in storage already, as a dead letter's payload is.
    const limits = options.unrefusable && options.keepInvalid ? STORED_JSON : NEW_JSON;
    try {
      await checks.check(payload, { schema: queue.schema, limits, hasKey: key !== undefined });
    } catch (error) {
      const isKept = error instanceof Refusal && options.keepInvalid && error.code !== "too_large";
      if (!isKept) throw error;
      dead = { reason: "invalid", message: error.message };
    }
  }

  const id =
    key === undefined
      ? randomId(token(engine, 32), stateOf(engine, queue).keylessCount++, labels)
      : keyedId(queue.name, key, labels, { own: hasOwnKey });
  const fingerprint =
    key === undefined || dead ? undefined : await checks.fingerprint(payload, queue.schema);
  const { bytes, contentType } = payload;
  return {
    input: {
      id: debounce ? debouncedId(id, labels) : id,
      key,
      fingerprint,
      orderKey,
      group,
      expiresAt,
      tenant,
      lane: laneFor(priority, tenant),
      debounce,
      parent,
      rerunOf,
      contentType,
      payload: bytes,
      headers,
      routingKey,
      traceparent,
    },
    runAt,
    hasOwnKey,
    origin,
    dead,
  };
}

function checkCombination(
  { key, delay, runAt, orderKey, debounce }: z.infer<typeof JobOptions>,
  { keyNamesEvent }: SubmitOptions,
): void {
  if (delay !== undefined && runAt !== undefined) {
    throw new Refusal("invalid_request", "Give a delay or runAt, not both.");
  }
  if (orderKey !== undefined && (delay || runAt !== undefined)) {
    throw new Refusal("invalid_request", "A job with an orderKey cannot have a delay or runAt.");
  }
  if (!debounce) return;
  const others = {
    "a key": keyNamesEvent ? undefined : key,
    "an orderKey": orderKey,
    "a delay": delay,
    "a runAt": runAt,
  };
  const [other] = Object.entries(others).find(([, value]) => value !== undefined) ?? [];
  if (other) throw new Refusal("invalid_request", `A job with debounce cannot have ${other}.`);
}

export function checkSizes({ bytes, contentType }: Payload, headers: JobInput["headers"]): void {
  if (bytes.length > MAX.bytes) {
    throw new Refusal("too_large", `A payload may have ${MAX.bytes} bytes at most.`);
  }
  if (contentType.length > MAX.contentTypeCharacters || !/^[ -~]+$/.test(contentType)) {
    const limit = `${MAX.contentTypeCharacters} printable ASCII characters`;
    throw new Refusal("invalid_request", `A content type has 1 to ${limit}.`);
  }
  if (headers && jsonBytes(headers) > MAX.headerBytes) {
    throw new Refusal("too_large", `An event's headers may have ${MAX.headerBytes} bytes at most.`);
  }
}

export function requestOf({ data, contentType, ...options }: SendItem): JobRequest {
  return { payload: payloadOf(data, contentType), options };
}
