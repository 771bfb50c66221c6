/** The handler of a webhook queue. */
import { STATUS_CODES } from "node:http";
import { unescape } from "node:querystring";
import { DelayedFailure, RetryAfter } from "../../base/errors.js";
import { clip, toBytes, toText } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import type { JobContext } from "../../model/definition.js";
import type { Queue, WebhookSecrets } from "../../model/queue.js";
import { SETTINGS_CACHE_MS } from "../../records/queue-records.js";
import { changeQueue } from "../../records/queues.js";
import { MASK, maskUrl } from "./addresses.js";
import { post, type Answer } from "./post.js";
import { secretsInUse } from "./secrets.js";
import { standardSignature } from "./signatures.js";

const LONGEST_RETRY_AFTER_SECONDS = 86_400;
const EXCERPT_CHARACTERS = 600;

export async function deliver(
  engine: Engine,
  queue: Queue,
  job: JobContext,
): Promise<{ status: number; body: string }> {
  const secrets = queue.record.secrets as WebhookSecrets;
  const url = new URL(secrets.url);
  const answer = await post({
    url,
    headers: { ...eventHeaders(job), ...signedHeaders(job, secrets, engine.clock.now()) },
    body: job.bytes,
    allowPrivate: engine.webhooks?.allowPrivate === true,
    signal: job.signal,
  });
  const { status } = answer;
  const text = withoutCredentials(answer.text, url);
  if (status >= 200 && status < 300) return { status, body: text };
  if (status !== 410) throw failureOf({ ...answer, text }, engine.clock.now());

  await changeQueue(engine, queue.name, ({ record }) => {
    return { ...record, overrides: { ...record.overrides, paused: true } };
  });
  const notice = "The receiver answered 410 Gone, so the queue was paused.";
  job.log(notice);
  job.progress(notice);
  // The job waits for the resume and keeps its attempts. By then every instance knows of the pause.
  throw new RetryAfter(SETTINGS_CACHE_MS / 1000);
}

function signedHeaders(
  job: JobContext,
  secrets: WebhookSecrets,
  now: number,
): Record<string, string> {
  const id = job.idempotencyKey;
  const timestamp = String(Math.floor(now / 1000));
  const signatures = secretsInUse(secrets, now).map(({ secret }) =>
    standardSignature(secret, id, timestamp, job.bytes),
  );
  return {
    "content-type": job.contentType,
    "user-agent": "Quayside",
    "webhook-id": id,
    "webhook-timestamp": timestamp,
    "webhook-signature": signatures.join(" "),
  };
}

/** Says what kind of event the body is, with values escaped as CloudEvents escapes them. */
function eventHeaders({ headers, routingKey }: JobContext): Record<string, string> {
  const entries = Object.entries(headers).filter(([name]) => /^(ce|x|quayside)-[\w-]+$/.test(name));
  if (routingKey) entries.push(["quayside-routing-key", routingKey]);
  // The round trip mends a lone surrogate, which cannot be escaped.
  const escape = (value: string): string =>
    toText(toBytes(value)).replace(/[^!#$&-~]+/g, encodeURIComponent);
  return Object.fromEntries(entries.map(([name, value]) => [name, escape(value)]));
}

/** Error pages often quote the request, and producers can read a job's result and errors. */
function withoutCredentials(text: string, url: URL): string {
  const basic = Buffer.from(unescape(`${url.username}:${url.password}`)).toString("base64");
  return [basic, ...maskUrl(url).hidden.flatMap((part) => [part, unescape(part)])]
    .filter((part) => part.length >= 6)
    .reduce((rest, part) => rest.replaceAll(part, MASK), text);
}

/** The message has the start of the reply, and the stack has all that was read of it. */
function failureOf({ status, retryAfter, text }: Answer, now: number): Error {
  const excerpt = text.trim().replace(/\s+/g, " ");
  const heading = `The receiver answered ${status} ${STATUS_CODES[status] ?? ""}`.trimEnd();
  const message =
    status >= 300 && status < 400
      ? `${heading}. Redirects are not followed: declare the final URL.`
      : heading + (excerpt ? `: ${clip(excerpt, EXCERPT_CHARACTERS)}` : ".");
  const seconds = retryAfterSeconds(retryAfter, now);
  const error = seconds === undefined ? new Error(message) : new DelayedFailure(message, seconds);
  error.stack = `${heading}\n\n${text}`.trimEnd();
  return error;
}

/** `Retry-After` holds seconds or an HTTP date. Anything else leaves the queue's own back-off. */
export function retryAfterSeconds(header: string | undefined, now: number): number | undefined {
  let seconds = NaN;
  if (/^\d+(\.\d+)?$/.test(header ?? "")) seconds = Number(header);
  else if (header?.endsWith(" GMT")) seconds = (Date.parse(header) - now) / 1000;
  if (Number.isNaN(seconds)) return undefined;
  return Math.min(Math.max(seconds, 1), LONGEST_RETRY_AFTER_SECONDS);
}
