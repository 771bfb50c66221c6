import { createInterface } from "node:readline";
import type { Command } from "commander";
import type { ErrorGroups, GroupStatus, QueueStatus } from "../../shared/model/api.js";
import type { Transport } from "../../shared/client/transport.js";
import { changeJobs } from "./bulk.js";
import { count, note, print, printJson } from "./output.js";
import { EXIT, nonEmpty, remoteCommand, run, UsageError, type RemoteOptions } from "./remote.js";

interface SelectOptions extends RemoteOptions {
  errorContains?: string;
  group?: string;
  all?: boolean;
  yes?: boolean;
}

const VERBS = {
  redrive: {
    description: "run dead letters again with fresh attempts: all of them, or those selected",
    doing: "Redriving",
    did: "Redrove",
  },
  discard: {
    description: "delete the selected dead letters for good",
    doing: "Discarding",
    did: "Discarded",
  },
};

type Verb = keyof typeof VERBS;

const IDS_PER_REQUEST = 100;

/** Adds `redrive` and `discard`, which select dead letters in the same way. */
export function addRedriveAndDiscard(program: Command): void {
  for (const verb of ["redrive", "discard"] as const) {
    const command = remoteCommand(program, verb, [
      `quayside ${verb} orders --all`,
      `quayside ${verb} orders --error-contains "card declined"`,
      `quayside ${verb} orders --group import-5f0c2a91d7e4b386`,
    ])
      .description(VERBS[verb].description)
      .argument("<queue>")
      .argument("[ids...]", "the ids of dead letters")
      .option("--error-contains <text>", "those whose error holds this text", nonEmpty)
      .option("--group <label>", "those that have this label", nonEmpty)
      .option("--all", "every dead letter")
      .action((queue: string, ids: string[], options: SelectOptions) =>
        run(options, (transport, retries) =>
          apply(transport, retries, verb, queue, [...new Set(ids)], options),
        ),
      );
    if (verb === "discard") command.option("--yes", "do not ask first, even at a terminal");
  }
}

function selections(verb: Verb, ids: string[], options: SelectOptions): object[] {
  const { errorContains, group, all } = options;
  const given = [ids.length, errorContains, group, all].filter(Boolean).length;
  if (given > 1 || (given === 0 && verb === "discard")) {
    throw new UsageError(
      `Say what to ${verb} in one way: ids, --error-contains, --group or --all.`,
    );
  }
  if (ids.length === 0) return [given ? { errorContains, group, all } : { all: true }];
  return Array.from({ length: Math.ceil(ids.length / IDS_PER_REQUEST) }, (_, i) => ({
    ids: ids.slice(i * IDS_PER_REQUEST, (i + 1) * IDS_PER_REQUEST),
  }));
}

/** How many dead letters a selection other than ids takes, as in "3 dead letters". */
async function describeSelection(
  transport: Transport,
  { name, counts, lowerBounds }: QueueStatus,
  { group, errorContains }: SelectOptions,
): Promise<string> {
  const read = <Reply>(part: string, query = {}): Promise<Reply> =>
    transport<Reply>({ method: "GET", path: ["manage", "queues", name, part], query });
  const letters = (dead: number, more = false): string =>
    `${more ? "at least " : ""}${count(dead, "dead letter")}`;
  if (group) return letters((await read<GroupStatus>("groups", { name: group })).counts.dead);
  if (!errorContains) return letters(counts.dead, lowerBounds.includes("dead"));
  const { groups, partial } = await read<ErrorGroups>("errors");
  const matching = groups.filter(({ error }) => error.includes(errorContains));
  return letters(
    matching.reduce((sum, { count }) => sum + count, 0),
    partial,
  );
}

/** Anything but a yes, and the end of the input too, is a no. */
async function agrees(question: string): Promise<boolean> {
  process.stderr.write(`${question} [y/N] `);
  const lines = createInterface({ input: process.stdin });
  try {
    for await (const line of lines) return /^y(es)?$/i.test(line.trim());
    return false;
  } finally {
    lines.close();
  }
}

async function apply(
  transport: Transport,
  retries: () => number,
  verb: Verb,
  queue: string,
  ids: string[],
  options: SelectOptions,
): Promise<number | void> {
  const chosen = selections(verb, ids, options);
  const path = ["manage", "queues", queue];
  const status = await transport<QueueStatus>({ method: "GET", path });
  const attended = process.stdin.isTTY && process.stderr.isTTY;
  if (verb === "discard" && ids.length === 0 && attended && !options.yes) {
    const what = await describeSelection(transport, status, options);
    if (!(await agrees(`Discard ${what} in ${queue}? This cannot be undone.`))) {
      note("Nothing was discarded.");
      if (options.json) printJson({ count: 0 });
      return EXIT.incomplete;
    }
  }
  const did = (changed: number): string => `${VERBS[verb].did} ${count(changed, "dead letter")}`;
  const { count: total, skipped } = await changeJobs(transport, retries, {
    path: [...path, verb],
    // Without this, a job that dies during the question or before a retry would be taken too.
    bodies: chosen.map((selection) => ({ ...selection, diedBefore: status.asOf })),
    doing: VERBS[verb].doing,
    did,
  });
  if (options.json) printJson({ count: total });
  else print(`${did(total)} in ${queue}.`);
  if (skipped > 0) {
    note(
      `Left ${count(skipped, "job")} whose parent has gone on. Such a child is redriven only by its id. See: quayside dead ${queue}`,
    );
  }
  if (total >= ids.length) return;
  note(`${count(ids.length - total, "id")} named no dead letter.`);
  return EXIT.incomplete;
}
