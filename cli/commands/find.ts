/** Lists a queue's jobs, and finds those that a person names by id, short id or key. */
import { inRounds } from "../../shared/base/tasks.js";
import { QuaysideError } from "../../shared/client/error.js";
import type { Transport } from "../../shared/client/transport.js";
import type { Counts, GroupStatus, JobDetail, JobPage, JobState } from "../../shared/model/api.js";
import { note, quoted } from "./output.js";
import { isNotOperator, UsageError } from "./remote.js";

export interface JobQuery {
  state?: JobState;
  group?: string;
  key?: string;
  orderKey?: string;
  tenant?: string;
  /** An id, a short id or a key. */
  find?: string;
}

export const WHOLE_ID = /^[\da-f]{32}$/;
const MATCHES_SHOWN = 5;
const PARALLEL_LOOKUPS = 16;

/** Without a queue, `find` searches them all. */
export async function* eachJob(
  transport: Transport,
  queue: string | undefined,
  query: JobQuery,
  pageSize: number,
): AsyncGenerator<JobDetail> {
  let cursor: string | undefined;
  do {
    const page = await transport<JobPage>({
      method: "GET",
      path: queue === undefined ? ["manage", "jobs"] : ["manage", "queues", queue, "jobs"],
      query: { ...query, limit: pageSize, cursor },
    });
    yield* page.jobs;
    cursor = page.cursor;
  } while (cursor);
}

export async function firstJobs(
  transport: Transport,
  queue: string | undefined,
  query: JobQuery,
  most: number,
): Promise<JobDetail[]> {
  const jobs: JobDetail[] = [];
  for await (const job of eachJob(transport, queue, query, Math.min(most, 1000))) {
    if (jobs.push(job) === most) break;
  }
  return jobs;
}

export async function groupCounts(
  transport: Transport,
  queue: string,
  name: string,
): Promise<Counts> {
  const path = ["manage", "queues", queue, "groups"];
  return (await transport<GroupStatus>({ method: "GET", path, query: { name } })).counts;
}

/** As in `the key "A-1" and the tenant "acme"`. */
export function describeQuery({ group, find, key, orderKey, tenant }: JobQuery): string {
  return Object.entries({ group, "id or key": find, key, "order key": orderKey, tenant })
    .flatMap(([name, value]) => (value === undefined ? [] : `the ${name} ${quoted(value)}`))
    .join(" and ");
}

export function unknownJobs(queue: string | undefined, query: JobQuery): QuaysideError {
  const advice = WHOLE_ID.test(query.find ?? "") ? " Its retention may have ended." : "";
  return new QuaysideError(
    query.group === undefined ? "unknown_job" : "unknown_group",
    `No job in ${queue ?? "any queue"} has ${describeQuery(query)}.${advice}`,
  );
}

/** A mistyped group or key must not pass for one that has nothing to show or to change. */
export async function requireJobs(
  transport: Transport,
  queue: string,
  query: JobQuery,
): Promise<void> {
  if ((await firstJobs(transport, queue, query, 1)).length === 0) throw unknownJobs(queue, query);
}

/** The one job that matches, if any does. Several are an error that lists them. */
async function onlyJob(
  transport: Transport,
  queue: string,
  query: JobQuery,
): Promise<JobDetail | undefined> {
  const jobs = await firstJobs(transport, queue, query, MATCHES_SHOWN + 1);
  const exact = jobs.find(({ id }) => id === query.find);
  if (exact || jobs.length < 2) return exact ?? jobs[0];
  const matches = jobs.slice(0, MATCHES_SHOWN).map(({ id, state, orderKey, tenant }) => {
    const labels = describeQuery({ orderKey, tenant });
    return `${id} (${state}${labels && `, with ${labels}`})`;
  });
  if (jobs.length > MATCHES_SHOWN) matches.push("and more, which `quayside jobs --job-key` lists");
  throw new UsageError(
    `Several jobs in ${queue} have ${describeQuery(query)}. Give one of their ids: ${matches.join(", ")}.`,
  );
}

export async function findJob(
  transport: Transport,
  queue: string,
  query: JobQuery,
): Promise<JobDetail> {
  const job = await onlyJob(transport, queue, query);
  if (!job) throw unknownJobs(queue, query);
  return job;
}

/** For the commands that a producer's key opens too. That key cannot search, so it needs a whole id. */
export async function findId(transport: Transport, queue: string, name: string): Promise<string> {
  try {
    return (await findJob(transport, queue, { find: name })).id;
  } catch (error) {
    if (!isNotOperator(error)) throw error;
    if (WHOLE_ID.test(name)) return name;
    const advice = "Only the operators' key finds a job by its key or short id.";
    throw new QuaysideError(error.code, `${error.message} ${advice}`);
  }
}

/**
 * The named jobs that are in one of `states`, each once. It says why any name is left out, and
 * `isComplete` is then false. `adviceOn` adds what to do with a job in another state.
 */
export async function findNamed(
  transport: Transport,
  queue: string,
  names: string[],
  states: JobState[],
  adviceOn?: (job: JobDetail) => string | undefined,
): Promise<{ jobs: JobDetail[]; isComplete: boolean }> {
  const found = new Map<string, JobDetail>();
  let isComplete = true;
  const unique = [...new Set(names)];
  const jobs = await inRounds(unique, PARALLEL_LOOKUPS, (find) =>
    onlyJob(transport, queue, { find }),
  );
  for (const [i, job] of jobs.entries()) {
    if (job && states.includes(job.state)) {
      found.set(job.id, job);
      continue;
    }
    isComplete = false;
    if (job)
      note(
        `Job ${job.id} is ${job.state}, not ${states.join(" or ")}. ${adviceOn?.(job) ?? ""}`.trim(),
      );
    else note(unknownJobs(queue, { find: unique[i] }).message);
  }
  return { jobs: [...found.values()], isComplete };
}

/** A list does not say whether a parent has gone on, so a child is read by itself. */
export async function withParent(transport: Transport, listed: JobDetail): Promise<JobDetail> {
  return !listed.parent || listed.state === "done" ? listed : readWhole(transport, listed);
}

/** Reads a listed job by itself, unless it has gone meanwhile. */
export function readWhole(transport: Transport, listed: JobDetail): Promise<JobDetail> {
  return transport<JobDetail>({
    method: "GET",
    path: ["manage", "queues", listed.queue, "jobs", listed.id],
  }).catch((error: unknown) => {
    if (error instanceof QuaysideError && error.code === "unknown_job") return listed;
    throw error;
  });
}
