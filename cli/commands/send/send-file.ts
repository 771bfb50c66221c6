import type { Counts, JobState } from "../../../shared/model/api.js";
import { postBatch, splitBatches } from "../../../shared/client/batch.js";
import { QuaysideError } from "../../../shared/client/error.js";
import { backoffSeconds, now, sleep } from "../../../shared/client/time.js";
import type { Transport } from "../../../shared/client/transport.js";
import { formatOf } from "../../records/read.js";
import { count, note, number, oneLine, print, printJson, withProgress } from "../output.js";
import { EXIT, type RemoteOptions } from "../remote.js";
import { items, survey, withFile, type InputOptions, type Item, type Place } from "./input.js";
import {
  countGroup,
  describeCounts,
  ended,
  unfinished,
  waitForEarlierJobs,
  waitForGroup,
} from "./wait.js";

export interface SendOptions extends RemoteOptions, InputOptions {
  wait?: boolean;
  timeout?: number;
}

/** The outcome of an import, as `--json` prints it. */
interface Report {
  queue: string;
  group: string;
  records: number;
  accepted: number;
  duplicates: number;
  /** The duplicates whose jobs are dead or cancelled. Sending them again does not run them. */
  failedBefore: { dead: number; cancelled: number };
  refused: number;
  /** The first refusals. Standard error lists them all. */
  refusals: (Place & { code: string; detail: string })[];
  counts?: Counts;
  /** The jobs that duplicates stand for, up to a limit. Not printed. */
  earlierIds: Set<string>;
  /** The first few jobs, which `--wait` reads to say what they wait for. Not printed. */
  sampleIds: string[];
}

const SAMPLE_IDS = 10;
const FAILED_BEFORE_SHOWN = 10;
const MAX_REFUSALS = 1000;
const MAX_EARLIER_IDS = 100_000;

/** Sends a file, or standard input, and returns the exit code. */
export function sendFile(
  transport: Transport,
  queue: string,
  file: string | undefined,
  options: SendOptions,
): Promise<number> {
  return withFile(file, (path) => send(transport, queue, path, options));
}

async function send(
  transport: Transport,
  queue: string,
  path: string,
  options: SendOptions,
): Promise<number> {
  const { records, label } = await withProgress("Reading", undefined, (progress) =>
    survey(path, options, progress),
  );
  const group = options.group ?? label;
  // A wrong address, key, queue or label shows here, once, and not for every record.
  await countGroup(transport, queue, group);

  const report: Report = {
    queue,
    group,
    records,
    accepted: 0,
    duplicates: 0,
    failedBefore: { dead: 0, cancelled: 0 },
    refused: 0,
    refusals: [],
    earlierIds: new Set(),
    sampleIds: [],
  };
  try {
    await withProgress("Sending", records, async (progress) => {
      const unsendable = (place: Place, detail: string): void =>
        refuse(report, { ...place, code: "invalid_record", detail });
      for await (const batch of splitBatches(items(path, options, label, unsendable))) {
        await sendBatch(transport, batch, report, options.retrySeconds);
        progress(report.accepted + report.duplicates + report.refused);
      }
    });
  } catch (error) {
    note(`${summary(report)} Run the same command again to send the rest.`);
    throw error;
  }
  if (!options.json) print(summary(report));
  const failedSchema = report.refusals.some(({ code }) => code === "schema_failed");
  if (
    failedSchema &&
    report.refused === records &&
    ["csv", "tsv"].includes(await formatOf(path, options))
  ) {
    note(
      "A table's values are sent as strings. If the queue needs other types, have its schema convert them.",
    );
  } else if (report.refused > 0 && !options.keyField && !options.keyPrefix) {
    note("Send corrected records in a file of their own: an edited file counts as a new import.");
  }

  noteFailedBefore(report);
  if (report.duplicates === records) note("To send them as new jobs, pass a new --key-prefix.");

  const waited = options.wait ? await wait(transport, report, options) : 0;
  if (options.json) printJson({ ...report, earlierIds: undefined, sampleIds: undefined });
  return waited || (report.refused > 0 ? EXIT.incomplete : 0);
}

/** Sends a batch, and sends again what a full queue turned away for as long as it makes room. */
async function sendBatch(
  transport: Transport,
  batch: Item[],
  report: Report,
  patienceSeconds: number,
): Promise<void> {
  let deadline = now() + patienceSeconds;
  for (let pending = batch, tries = 1; ; tries++) {
    const outcomes = await postBatch(transport, report.queue, pending);
    let full: string | undefined;
    const turnedAway: Item[] = [];
    for (const [i, item] of pending.entries()) {
      const outcome = outcomes[i]!;
      if (!("error" in outcome)) accept(report, item.place, outcome);
      else if (outcome.error.code === "queue_full") {
        full = outcome.error.detail;
        turnedAway.push(item);
      } else
        refuse(report, { ...item.place, code: outcome.error.code, detail: outcome.error.detail });
    }
    if (full === undefined) return;
    if (pending === batch) note(`${oneLine(full)} Waiting for room.`);
    if (turnedAway.length < pending.length) [deadline, tries] = [now() + patienceSeconds, 1];
    if (now() >= deadline) throw new QuaysideError("queue_full", full, { status: 429 });
    await sleep(Math.min(backoffSeconds(tries + 1), deadline - now()));
    pending = turnedAway;
  }
}

function accept(
  report: Report,
  place: Place,
  { id, duplicate, state }: { id: string; duplicate: boolean; state?: JobState },
): void {
  if (report.sampleIds.length < SAMPLE_IDS) report.sampleIds.push(id);
  if (!duplicate) report.accepted++;
  else if (report.duplicates++ < MAX_EARLIER_IDS) report.earlierIds.add(id);
  if (state !== "dead" && state !== "cancelled") return;
  const { failedBefore } = report;
  failedBefore[state]++;
  if (failedBefore.dead + failedBefore.cancelled <= FAILED_BEFORE_SHOWN)
    noteAt(place, `It was sent before, and its job ${id} is ${state}.`);
}

function noteFailedBefore({ queue, failedBefore: { dead, cancelled } }: Report): void {
  const remedy = (records: number, state: string, command: string): string =>
    `The job is ${state} for ${count(records, "record")} sent before, and sending does not run it again. Use: quayside ${command} ${queue} ID`;
  if (dead > 0) note(remedy(dead, "dead", "redrive"));
  if (cancelled > 0) note(remedy(cancelled, "cancelled", "rerun"));
}

function refuse(report: Report, refusal: Report["refusals"][number]): void {
  if (report.refused++ < MAX_REFUSALS) report.refusals.push(refusal);
  noteAt(refusal, refusal.detail);
}

function noteAt({ line, record }: Place, detail: string): void {
  // Minified JSON has many records on a line.
  note(`line ${line}${record > line ? `, record ${record}` : ""}: ${oneLine(detail)}`);
}

function summary({ queue, group, accepted, duplicates, refused }: Report): string {
  return [
    `Sent ${count(accepted, "job")} to ${queue} as group ${oneLine(group)}.`,
    duplicates > 0 && `${count(duplicates, "record")} had been sent before.`,
    refused > 0 && `${number(refused)} refused.`,
  ]
    .filter(Boolean)
    .join(" ");
}

async function wait(transport: Transport, report: Report, options: SendOptions): Promise<number> {
  const { queue, group } = report;
  const expected = report.accepted + report.duplicates;
  const deadline = now() + (options.timeout ?? Infinity);
  const counts = (report.counts = await waitForGroup(transport, queue, group, {
    expected,
    sampleIds: report.sampleIds,
    ordered: options.orderKeyField !== undefined,
    deadline,
  }));
  if (unfinished(counts) === 0 && ended(counts) !== expected) {
    await waitForEarlierJobs(transport, queue, group, { ids: report.earlierIds, counts, deadline });
    if (report.duplicates > MAX_EARLIER_IDS) {
      note(`Only the first ${number(MAX_EARLIER_IDS)} records sent before were followed.`);
    }
  }
  if (!options.json) print(`${describeCounts(counts)}.`);
  if (counts.dead > 0) note(`To see why they died: quayside dead ${queue}`);
  if (unfinished(counts) === 0) return counts.dead + counts.cancelled > 0 ? EXIT.incomplete : 0;
  note(`Stopped waiting after ${options.timeout} s. The jobs go on.`);
  return EXIT.timeout;
}
