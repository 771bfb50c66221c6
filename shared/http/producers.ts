/** A producer's key submits jobs and follows them. It reads no payload and changes no setting. */
import { z } from "zod";
import { checked, orRefusal, Refusal } from "../base/errors.js";
import { strictText } from "../base/payload.js";
import { all, chunks } from "../base/tasks.js";
import { route as matchingQueues } from "../enqueue/routing.js";
import { sendEvent } from "../enqueue/events.js";
import { Label, Priority, type JobRequest } from "../enqueue/new-job.js";
import { publish } from "../enqueue/publish.js";
import { outcomesOf, submitBatch } from "../enqueue/submit.js";
import type { BatchReply, GroupStatus } from "../model/api.js";
import { hasEnded } from "../model/job.js";
import { RoutingKey } from "../model/patterns.js";
import type { Queue } from "../model/queue.js";
import { Seconds } from "../model/settings.js";
import { requireJob, waitForEnd } from "../operations/lookup.js";
import { cancelJob } from "../operations/manage.js";
import { submitAndRun, type Submitted } from "../operations/run.js";
import { groupStatus } from "../operations/status.js";
import { briefReply, rowStatus, type Accepted } from "../records/job-status.js";
import { requireQueue } from "../records/queues.js";
import { StorageError } from "../storage/store.js";
import { parseBatch } from "./batch.js";
import { withKeyForm } from "./by-key.js";
import { withHandshakes } from "./handshakes.js";
import {
  isTemporary,
  readJobRequests,
  requireAllStored,
  type JobParameters,
} from "./job-requests.js";
import { namedJob } from "./named-job.js";
import { BATCH_REPLIES, batchReply, json, shownJob, shownSubmits } from "./replies.js";
import {
  BooleanParameter,
  idempotencyKey,
  numberParameter,
  preferredWait,
  readPayload,
} from "./request.js";
import { route, type Call, type Route } from "./route.js";
import { SEND_HEADER } from "./send-origin.js";

/** A `+` that was left unescaped in an offset arrives as a space. */
const TimeParameter = z.string().overwrite((time) => time.replace(/(?<=T[\d:.]+) /, "+"));

const JobQuery = z.object({
  key: Label.optional().describe("The idempotency key, in any script"),
  delay: numberParameter(Seconds).optional().describe("Seconds before the first attempt"),
  runAt: TimeParameter.optional().describe("The time of the first attempt"),
  orderKey: Label.optional().describe("Jobs that share it run one at a time, in order"),
  group: Label.optional().describe("A label for counting, cancelling and redriving together"),
  expiresAt: TimeParameter.optional().describe("A job that has not started by then is cancelled"),
  priority: Priority.optional().describe("Among the due jobs that wait, a higher one starts first"),
  tenant: Label.optional().describe("Tenants take turns, and each has its own keys"),
  debounceKey: Label.optional().describe(
    "Sends that share it become one job, with the last payload",
  ),
  debounceSeconds: numberParameter(Seconds.positive())
    .optional()
    .describe("How long that key must be quiet"),
  debounceMaxSeconds: numberParameter(Seconds)
    .optional()
    .describe("The longest wait from the first send. Default: ten times that"),
});

const KEY_HEADER = { "Idempotency-Key": "A repeat with this key is a duplicate" };
const PREFER_HEADER = {
  Prefer: "`wait=N` holds the reply until the job ends, for N seconds at most",
};
const PAYLOAD = "The payload, of any content type, or CloudEvents in any mode";

/** It is a function apart so that the body is not kept in memory while the request waits. */
async function submitBody(
  call: Call<JobParameters>,
  queue: Queue,
  seconds: number,
): Promise<Submitted | BatchReply> {
  const { content, options } = await readJobRequests(call, call.query);
  if (!Array.isArray(content)) return submitAndRun(call, queue, content, seconds, options);
  const reply = await submitBatch(call.engine, queue, content, options);
  requireAllStored(outcomesOf(reply));
  return reply;
}

export const submitJob = route({
  method: "POST",
  path: "/queues/:queue/jobs",
  summary: "Submit a job",
  query: JobQuery,
  headers: {
    ...KEY_HEADER,
    Prefer: `${PREFER_HEADER.Prefer}. If the queue's timeout fits in that, the job starts at once`,
    ...SEND_HEADER,
  },
  body: PAYLOAD,
  replies: {
    200: ["The job ended within the wait", "SubmitReply"],
    202: ["The job is stored", "SubmitReply"],
  },
  async handle(call) {
    const { engine, request, base, param } = call;
    const queue = await requireQueue(engine, param("queue"));
    const seconds = preferredWait(request);
    const accepted = await submitBody(call, queue, seconds);
    call.share.release();
    if ("jobs" in accepted) return json(202, accepted);
    const location = `${base}/queues/${queue.name}/jobs/${accepted.job.id}`;
    try {
      const job = await accepted.follow();
      const latest = { ...accepted, job };
      const reply = briefReply(latest) ?? (await shownSubmits(call, [latest]))[0];
      if (seconds > 0 && hasEnded(job)) return json(200, reply, { location });
      return json(202, reply, { location, "retry-after": "1" });
    } catch (error) {
      // The job is stored, so a failure to follow it must not look like a failure to accept it.
      if (!(error instanceof StorageError)) throw error;
      return json(
        202,
        { ...rowStatus(queue, accepted.job), duplicate: accepted.duplicate },
        { location },
      );
    }
  },
});

const postBatch = route({
  method: "POST",
  path: "/queues/:queue/batch",
  summary: "Submit up to 10,000 jobs",
  query: JobQuery.pick({ key: true, group: true, priority: true, tenant: true }),
  headers: {
    "Idempotency-Key": "Gives each item without a key one by its position",
    ...SEND_HEADER,
  },
  body: "A JSON array, or NDJSON, of { data, key?, delay?, runAt?, orderKey?, group?, expiresAt?, priority?, tenant?, debounce? }",
  replies: BATCH_REPLIES,
  async handle({ engine, request, share, param, query }) {
    const queue = await requireQueue(engine, param("queue"));
    const defaults = { ...query, key: idempotencyKey(request, query.key) };
    const { body, originAt, content, isEvent, options } = await readJobRequests(
      { engine, request, share },
      query,
    );
    const items = isEvent ? [content].flat() : await parseBatch(body, { ...defaults, originAt });
    return batchReply(await submitBatch(engine, queue, items, options));
  },
});

const getJob = route({
  method: "GET",
  path: "/queues/:queue/jobs/:id",
  summary: "Read a job's status",
  headers: PREFER_HEADER,
  replies: { 200: ["The job", "Job"] },
  async handle(call) {
    const { engine, request } = call;
    const { queue, job } = await namedJob(call);
    const latest = await waitForEnd(engine, queue, job, preferredWait(request));
    return json(200, await shownJob(call, queue, latest));
  },
});

const cancel = route({
  method: "DELETE",
  path: "/queues/:queue/jobs/:id",
  summary: "Cancel a job",
  replies: { 200: ["The job: cancelled, or with `undoing` until its steps are undone", "Job"] },
  async handle({ engine, param }) {
    const queue = await requireQueue(engine, param("queue"));
    return json(200, rowStatus(queue, await cancelJob(engine, queue, param("id"))));
  },
});

const postEvent = route({
  method: "POST",
  path: "/queues/:queue/jobs/:id/events/:name",
  summary: "Send a job an event",
  // This address is given to other services as a callback, and they add parameters of their own.
  query: z.looseObject({ key: Label.optional().describe("The event's key, in any script") }),
  headers: {
    "Idempotency-Key":
      "Makes the event one of many under its name, kept in order. A repeat is a duplicate",
  },
  body: "The event's data as JSON, or nothing",
  replies: { 202: ["The event is stored", "EventReply"] },
  async handle(call) {
    const { engine, request, param, query } = call;
    const key = idempotencyKey(request, query.key);
    const queue = await requireQueue(engine, param("queue"));
    const data = strictText(await readPayload(call)).trim() || undefined;
    const known = await requireJob(engine, queue, param("id"));
    return json(202, await sendEvent(engine, queue, known, param("name"), data, key));
  },
});

export const eventRoutes = withKeyForm(postEvent);

const getGroup = route({
  method: "GET",
  path: "/queues/:queue/groups",
  summary: "Count a group's jobs by state",
  query: z.object({ name: Label.describe("The group's name, in any script") }),
  replies: { 200: ["The counts", "Group"] },
  async handle({ engine, param, query }) {
    const queue = await requireQueue(engine, param("queue"));
    return json(200, await groupStatus(engine, queue, query.name));
  },
});

const hasJobs = ({ counts }: GroupStatus): boolean => Object.values(counts).some(Boolean);

/**
 * The host gives the names `a/b` and `a%2Fb` the same path. It is read as the first, and refused
 * if that could hide the jobs of the second, or of a name that has both a slash and a `%2F`.
 */
const getGroupByPath = route({
  method: "GET",
  path: "/queues/:queue/groups/:group",
  summary: "Count the jobs of a group whose name has no slash",
  replies: { 200: ["The counts", "Group"] },
  async handle({ engine, param }) {
    const queue = await requireQueue(engine, param("queue"));
    const name = checked(Label, param("group"));
    const status = await groupStatus(engine, queue, name);
    const slashes = name.split("/").length - 1;
    if (slashes === 0) return json(200, status);
    const others = await all(
      ["%2F", "%2f"].map((text) => groupStatus(engine, queue, name.replaceAll("/", text))),
    );
    if (others.some(hasJobs) || (slashes > 1 && !hasJobs(status))) {
      const detail = `A path cannot tell "/" from "%2F" in a group's name. Use groups?name= instead.`;
      throw new Refusal("invalid_request", detail);
    }
    return json(200, status);
  },
});

export const groupRoutes: Route[] = [getGroup, getGroupByPath];

const publishToTopic = route({
  method: "POST",
  path: "/topics/:topic",
  summary: "Publish to every queue whose binding matches",
  query: JobQuery.extend({
    routingKey: RoutingKey.optional().describe("Words and dots. Default: a CloudEvent's type"),
    mandatory: BooleanParameter.default(true).describe("Whether having no match is an error"),
  }),
  headers: { ...KEY_HEADER, ...SEND_HEADER },
  body: PAYLOAD,
  replies: { 202: ["One job is stored for each matching queue", "PublishReply"] },
  async handle(call) {
    const { engine, param } = call;
    const { routingKey, mandatory, ...query } = call.query;
    const { content, options } = await readJobRequests(call, query);
    const publishOne = (jobRequest: JobRequest): Promise<Accepted[]> => {
      const routed = { ...jobRequest, routingKey: routingKey ?? jobRequest.routingKey };
      return publish(engine, param("topic"), routed, { ...options, mandatory });
    };
    const accepted = Array.isArray(content)
      ? await publishEach(content, (query.orderKey ?? query.debounceKey) !== undefined, publishOne)
      : await publishOne(content);
    return json(202, { jobs: await shownSubmits(call, accepted) });
  },
});

const PARALLEL_EVENTS = 64;

/**
 * Ordered events go one at a time. Once one is refused for now, so are the rest: stored first, they
 * would run before it when the sender repeats the batch.
 */
async function publishEach(
  events: (JobRequest | Refusal)[],
  ordered: boolean,
  publishOne: (event: JobRequest) => Promise<Accepted[]>,
): Promise<Accepted[]> {
  const attempt = async (event: JobRequest | Refusal): Promise<Accepted[] | Refusal> =>
    event instanceof Refusal ? event : orRefusal(() => publishOne(event));
  const results: (Accepted[] | Refusal)[] = [];
  for (const round of chunks(events, ordered ? 1 : PARALLEL_EVENTS)) {
    const last = results.at(-1);
    if (ordered && isTemporary(last)) results.push(last);
    else results.push(...(await all(round.map(attempt))));
  }
  return requireAllStored(results).flat();
}

const queueExists = ({ engine, param }: Call): Promise<unknown> =>
  requireQueue(engine, param("queue"));

const topicExists = ({ engine, param }: Call): Promise<unknown> =>
  matchingQueues(engine, param("topic"), "");

export const producerRoutes: Route[] = [
  ...withHandshakes(submitJob, queueExists),
  ...withHandshakes(postBatch, queueExists),
  ...withKeyForm(getJob),
  ...withKeyForm(cancel),
  ...eventRoutes,
  ...groupRoutes,
  ...withHandshakes(publishToTopic, topicExists),
];
