import type { Command } from "commander";
import {
  causeText,
  EFFECTS,
  wayOn,
  whySkipped,
  WHY_STUCK,
} from "../../shared/client/operator-words.js";
import { outlineRedrive } from "../../shared/client/outline.js";
import type { Transport } from "../../shared/client/transport.js";
import { mayBeUndone, UNDO_EFFECTS } from "../../shared/client/undo-words.js";
import type {
  JobDetail,
  QueueStatus,
  RedriveOptions,
  RedrivePlan,
} from "../../shared/model/api.js";
import { byIds, changeJobs } from "./bulk.js";
import { confirm } from "./confirm.js";
import { findCause } from "./errors.js";
import { eachJob, findNamed, firstJobs, groupCounts, requireJobs, withParent } from "./find.js";
import { count, note, print, printJson, quoted } from "./output.js";
import {
  addPayloadOptions,
  applyPayloadOptions,
  checkPayloadOptions,
  payloadFlags,
} from "./payload-options.js";
import type { PayloadOptions } from "./payload-options.js";
import { EXIT, nonEmpty, remoteCommand, run, UsageError, type RemoteOptions } from "./remote.js";
import { warnOfReruns } from "./rerun.js";
import { describeOutline, FLAGS } from "./ways-on.js";

interface SelectOptions extends RemoteOptions, PayloadOptions, RedriveOptions {
  cause?: string;
  search?: string;
  errorContains?: string;
  group?: string;
  all?: boolean;
  yes?: boolean;
}

const VERBS = {
  redrive: {
    description: "run dead letters again with fresh attempts: all of them, or those selected",
    examples: [
      "quayside redrive orders order-1001 --payload order.json",
      "quayside redrive orders order-1001 --from approval",
    ],
    ask: "Redrive",
    declined: "Nothing was redriven.",
    doing: "Redriving",
    did: "Redrove",
  },
  discard: {
    description: "delete the selected dead letters for good",
    examples: ["quayside discard orders order-1001"],
    ask: "Discard",
    declined: "Nothing was discarded.",
    doing: "Discarding",
    did: "Discarded",
  },
};

type Verb = keyof typeof VERBS;

/** How many dead letters are read, to count those whose error holds a text. */
const MOST_READ = 10_000;

/** How many dead letters are read, to see whether a queue's jobs get undone. */
const UNDO_SAMPLE = 50;

/** Adds `redrive` and `discard`, which select dead letters in the same way. */
export function addRedriveAndDiscard(program: Command): void {
  for (const verb of ["redrive", "discard"] as const) {
    const command = remoteCommand(program, verb, [
      `quayside ${verb} orders --all`,
      `quayside ${verb} orders --cause 7be1c04a92d3`,
      `quayside ${verb} orders --group import-5f0c2a91d7e4b386`,
      ...VERBS[verb].examples,
    ])
      .description(VERBS[verb].description)
      .argument("<queue>")
      .argument("[ids...]", "the ids, short ids or keys of dead letters")
      .option("--cause <name>", "those of one cause, as `quayside errors` names it", nonEmpty)
      .option("--search <text>", "with --cause, only those that hold this text", nonEmpty)
      .option("--error-contains <text>", "those whose error holds this text", nonEmpty)
      .option("--group <label>", "those that have this label", nonEmpty)
      .option("--all", "every dead letter")
      .option("--yes", "do not ask first, even at a terminal")
      .action((queue: string, names: string[], options: SelectOptions) =>
        run(options, (transport, retries) =>
          apply(transport, retries, verb, queue, names, options),
        ),
      );
    if (verb === "redrive") {
      command
        .optionsGroup("Jobs with steps or waits:")
        .option("--accept-changes", "let a diverged job go on, and find its steps by name")
        .option("--retry-steps", "run again the failed steps that the handler went on from")
        .option(
          "--from <name>",
          "run this step or wait again, and all that began after it",
          nonEmpty,
        );
      addPayloadOptions(command);
    }
  }
}

/** The command that does what was meant, for a job that is not dead. */
function insteadOf(
  verb: Verb,
  { queue, id, state, backingOff }: JobDetail,
  options: PayloadOptions,
): string | undefined {
  if (verb === "redrive") {
    const retry = ["quayside retry", queue, id, ...payloadFlags(options)].join(" ");
    return backingOff ? `To try it now: ${retry}` : undefined;
  }
  const isOver = state === "done" || state === "cancelled";
  return isOver ? `To delete it: quayside erase ${queue} ${id}` : undefined;
}

function checkUsage(verb: Verb, names: string[], options: SelectOptions): void {
  const { cause, errorContains, group, all } = options;
  if (options.search && !cause)
    throw new UsageError("--search needs --cause. To select by text alone, use --error-contains.");
  const given = [names.length, cause, errorContains, group, all].filter(Boolean).length;
  if (given > 1 || (given === 0 && verb === "discard")) {
    throw new UsageError(
      `Say what to ${verb} in one way: ids, --cause, --error-contains, --group or --all.`,
    );
  }
  checkPayloadOptions(names, options);
}

const letters = (dead: number, isLowerBound = false): string =>
  `${isLowerBound ? "at least " : ""}${count(dead, "dead letter")}`;

/** A selection other than by ids. `describe` says how many it takes, as in "3 dead letters". */
async function select(
  transport: Transport,
  { name: queue, counts, lowerBounds }: QueueStatus,
  { cause, search, group, errorContains }: SelectOptions,
): Promise<{ body: object; describe: () => Promise<string> | string }> {
  if (cause) {
    const found = await findCause(transport, queue, cause, search);
    const describe = (): string => `${letters(found.count)} of ${quoted(causeText(found))}`;
    return { body: { cause, search: found.search }, describe };
  }
  if (group) {
    await requireJobs(transport, queue, { group });
    const describe = async (): Promise<string> =>
      letters((await groupCounts(transport, queue, group)).dead);
    return { body: { group }, describe };
  }
  if (errorContains) {
    const describe = async (): Promise<string> => {
      let [read, matching] = [0, 0];
      for await (const { errors } of eachJob(transport, queue, { state: "dead" }, 1000)) {
        if (++read > MOST_READ) break;
        if (errors.at(-1)?.message.includes(errorContains)) matching++;
      }
      return letters(matching, read > MOST_READ);
    };
    return { body: { errorContains }, describe };
  }
  return {
    body: { all: true },
    describe: () => letters(counts.dead, lowerBounds.includes("dead")),
  };
}

/**
 * Says what a redrive does beyond giving fresh attempts. For one job, that is what will run. `asks`
 * is set if it can do a job's work twice, or runs undos. `jobs` are those named, or a sample.
 */
async function announce(
  transport: Transport,
  jobs: JobDetail[],
  byId: boolean,
  { acceptChanges, retrySteps, from }: RedriveOptions,
): Promise<{ asks: boolean; plan?: RedrivePlan }> {
  if (byId && jobs.length === 0) return { asks: false };
  const job = byId && jobs.length === 1 ? jobs[0] : undefined;
  const plan =
    job && (retrySteps || from || mayBeUndone(job))
      ? await transport<RedrivePlan>({
          method: "GET",
          path: ["manage", "queues", job.queue, "jobs", job.id, "redrive-plan"],
          query: { from, retrySteps },
        })
      : undefined;
  const isUndone = plan ? Boolean(plan.undos ?? plan.newKeys) : jobs.some(mayBeUndone);
  if (!plan?.undos) {
    if (acceptChanges) note(EFFECTS.acceptChanges);
    if (retrySteps) note(EFFECTS.retrySteps);
    if (from) note(EFFECTS.from);
  } else if (acceptChanges || retrySteps || from)
    note("Its undo failed, so no step runs again, whatever the options.");
  if (job && plan && (retrySteps || from || isUndone))
    note(describeOutline(job.id, outlineRedrive(plan)));
  else if (isUndone) note(UNDO_EFFECTS.redrive);
  return { asks: Boolean(acceptChanges || retrySteps || from || isUndone), plan };
}

/** Replaces a named job's payload if that was asked for, and warns if its redrive may be in vain. */
async function prepare(
  transport: Transport,
  job: JobDetail,
  options: SelectOptions,
): Promise<void> {
  await applyPayloadOptions(transport, job, options);
  const way = wayOn(job);
  if (way && !options[way] && !options.from)
    note(`warning: Job ${job.id} may need ${FLAGS[way]} or --from. ${WHY_STUCK[way]}`);
  const { parent, parentWentOn } = await withParent(transport, job);
  if (!parent || !parentWentOn) return;
  note(
    `warning: The parent of job ${job.id}, ${parent.queue} ${parent.id}, has gone on without it. ` +
      "It will not see the result, and may have made up for the failure.",
  );
}

async function apply(
  transport: Transport,
  retries: () => number,
  verb: Verb,
  queue: string,
  names: string[],
  options: SelectOptions,
): Promise<number | void> {
  checkUsage(verb, names, options);
  const path = ["manage", "queues", queue];
  const status = await transport<QueueStatus>({ method: "GET", path });
  const { jobs, isComplete } = await findNamed(transport, queue, names, ["dead"], (job) =>
    insteadOf(verb, job, options),
  );
  const { acceptChanges, retrySteps, from } = options;
  const byId = names.length > 0;
  const selected = byId ? undefined : await select(transport, status, options);
  const sample = (): Promise<JobDetail[]> =>
    firstJobs(transport, queue, { state: "dead", group: options.group }, UNDO_SAMPLE);
  const { asks, plan } =
    verb === "discard"
      ? { asks: !byId }
      : await announce(transport, byId ? jobs : await sample(), byId, options);
  const wasRerun = verb === "redrive" && warnOfReruns(jobs);
  const question = async (): Promise<string> =>
    `${VERBS[verb].ask} ${(await selected?.describe()) ?? letters(jobs.length)} in ${queue}?`;
  if ((asks || wasRerun) && !(await confirm(options.yes, question))) {
    note(VERBS[verb].declined);
    if (options.json) printJson({ count: 0 });
    return EXIT.incomplete;
  }
  if (verb === "redrive") for (const job of jobs) await prepare(transport, job, options);
  const selections = selected ? [selected.body] : byIds(jobs);
  const did = (changed: number): string => `${VERBS[verb].did} ${letters(changed)}`;
  const { count: total, skipped } = await changeJobs(transport, retries, {
    path: [...path, verb],
    bodies: selections.map((selection) => ({
      ...selection,
      acceptChanges,
      retrySteps,
      from,
      // Without this, a job that dies during the question or before a retry would be taken too.
      diedBefore: status.asOf,
    })),
    doing: VERBS[verb].doing,
    did,
  });
  if (options.json) printJson({ count: total, skipped: skipped || undefined, ...plan });
  else print(`${did(total)} in ${queue}.`);
  if (skipped > 0) {
    const why = whySkipped({ byId, from: from && quoted(from) });
    note(`Left ${count(skipped, "job")} ${why} See: quayside dead ${queue}`);
  }
  const changed = jobs.length - total - skipped;
  if (changed > 0) note(`${count(changed, "job")} changed meanwhile. See: quayside dead ${queue}`);
  if (total < jobs.length || !isComplete) return EXIT.incomplete;
}
