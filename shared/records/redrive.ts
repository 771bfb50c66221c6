/** A redrive. With options, or after an undo, it needs the job's whole journal. */
import type { Engine } from "../engine/engine.js";
import type { RedriveOptions, RedrivePlan } from "../model/api.js";
import type { Job } from "../model/job.js";
import { waitTypeOf, withJournal } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import { forget, forgettingOf, type Forgetting } from "../model/redrive.js";
import { redrive } from "../model/transitions.js";
import { isOfUndo, undosIn } from "../model/undo.js";
import type { Change } from "./commit.js";
import { JournalReader } from "./journal.js";

async function readForgetting(
  engine: Engine,
  queue: Queue,
  known: Job,
  options: RedriveOptions,
): Promise<Forgetting | undefined> {
  if (options.from === undefined && !options.retrySteps && !known.undo)
    return { entries: [], waits: [], failures: [] };
  const { job, contents } = await new JournalReader(engine, queue).read(known);
  return forgettingOf(job, contents, options);
}

/** Gives nothing if the job has no entry of the name in `from`. */
export async function planRedrive(
  engine: Engine,
  queue: Queue,
  job: Job,
  options: RedriveOptions,
): Promise<RedrivePlan | undefined> {
  const forgetting = await readForgetting(engine, queue, job, options);
  if (!forgetting) return undefined;
  if (job.reason === "undo_failed") {
    const { contents } = await new JournalReader(engine, queue).read(job);
    const left = undosIn(contents).filter(({ outcome }) => !outcome || outcome.threw);
    return { steps: [], undos: left.map(({ step }) => ({ name: step.name })) };
  }
  const { entries, failures, waits, undone } = forgetting;
  const ended = [...entries, ...failures].filter((entry) => !isOfUndo(entry));
  const calls = [...ended.sort((a, b) => a.position - b.position), ...waits];
  return {
    steps: calls.map((call) => ({ name: call.name, wait: waitTypeOf(call) })),
    newKeys: undone?.length ? true : undefined,
  };
}

/** Gives the change that redrives this job, or nothing if it has no entry of the name in `from`. */
export async function prepareRedrive(
  engine: Engine,
  queue: Queue,
  known: Job,
  options: RedriveOptions,
  cutoff: number,
): Promise<Change["decide"] | undefined> {
  const forgetting = await readForgetting(engine, queue, known, options);
  if (!forgetting) return undefined;
  // A step that now succeeds leads past what the handler did about its failure.
  const acceptsChanges = options.acceptChanges || forgetting.failures.length > 0;
  return (job, now) => {
    // Only a run adds entries.
    if (job?.incarnation !== known.incarnation || job.runs !== known.runs) return undefined;
    if (!job.journal) return redrive(job, cutoff, now);
    return redrive(job, cutoff, now, (dead) =>
      withJournal(forget(dead, forgetting, now), acceptsChanges ? { acceptsChanges } : {}),
    );
  };
}
