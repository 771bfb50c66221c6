/** What a producer's request holds: a payload, an event, or a batch of events. */
import { Refusal } from "../base/errors.js";
import { PayloadChecks, type Payload } from "../base/payload.js";
import type { JobRequest, SubmitOptions } from "../enqueue/new-job.js";
import { readEvents, type Event } from "./cloud-events.js";
import { idempotencyKey, readPayload, type BodySource } from "./request.js";
import type { Call } from "./route.js";
import { sendOrigins, type Origins } from "./send-origin.js";

export interface Sent {
  body: Payload;
  originAt: Origins;
  /** A list only for a batch of events. */
  content: JobRequest | (JobRequest | Refusal)[];
  isEvent: boolean;
  options: SubmitOptions;
}

/** The job options of a URL. Those not named here are as in `JobOptions`. */
export interface JobParameters {
  key?: string;
  debounceKey?: string;
  debounceSeconds?: number;
  debounceMaxSeconds?: number;
}

function jobOptionsOf(parameters: JobParameters): { key?: string; debounce?: object } {
  const {
    debounceKey: key,
    debounceSeconds: seconds,
    debounceMaxSeconds: maxSeconds,
    ...rest
  } = parameters;
  if ((key ?? seconds ?? maxSeconds) === undefined) return rest;
  if (key === undefined || seconds === undefined)
    throw new Refusal("invalid_request", "Debounce needs both debounceKey and debounceSeconds.");
  if ((maxSeconds ?? seconds) < seconds)
    throw new Refusal(
      "invalid_request",
      "debounceMaxSeconds: must not be less than debounceSeconds.",
    );
  return { ...rest, debounce: { key, seconds, maxSeconds } };
}

/** An event's own source and id outrank any key in the URL. */
export async function readJobRequests(
  source: BodySource & Pick<Call, "engine">,
  parameters: JobParameters,
): Promise<Sent> {
  const { request } = source;
  const query = jobOptionsOf(parameters);
  const checks = new PayloadChecks();
  const key = idempotencyKey(request, query.key);
  const originAt = sendOrigins(source);
  const body = await readPayload(source);
  const events = await readEvents(request.headers, body);
  if (!events) {
    const content = { payload: body, options: Object.assign(query, { key }), origin: originAt(0) };
    return { body, originAt, content, isEvent: false, options: { checks } };
  }
  const withQuery = (event: Event): JobRequest => {
    return { ...event, options: { ...query, key: event.options.key } };
  };
  const content = Array.isArray(events)
    ? events.map((event) => (event instanceof Refusal ? event : withQuery(event)))
    : withQuery(events);
  // Event Grid cannot mend an event. It would repeat a refused one for a day, and then drop it.
  const keepInvalid = request.headers.has("aeg-event-type");
  return {
    body,
    originAt,
    content,
    isEvent: true,
    options: { keyNamesEvent: true, keepInvalid, checks },
  };
}

/** Whether the same request may be accepted later, as when a queue is full. */
export function isTemporary(result: unknown): result is Refusal {
  return result instanceof Refusal && (result.status === 429 || result.status === 409);
}

/**
 * Senders of events read only the status, so a batch succeeds only if every event is stored. A
 * refusal that passes with time comes first, because Event Grid never repeats after a 400 or 413.
 */
export function requireAllStored<T>(results: (T | Refusal)[]): T[] {
  const refusals = results.filter((result) => result instanceof Refusal);
  const refusal = refusals.find(isTemporary) ?? refusals[0];
  if (!refusal) return results as T[];
  const summary = `${refusals.length} of ${results.length} events were refused; any others are stored`;
  const position = results.indexOf(refusal) + 1;
  throw new Refusal(refusal.code, `${summary}. Event ${position}: ${refusal.message}`);
}
