import type { Command } from "commander";
import { all } from "../../shared/base/tasks.js";
import { QuaysideError } from "../../shared/client/error.js";
import { signsOf, wayOn, type WayOn } from "../../shared/client/operator-words.js";
import type { Transport } from "../../shared/client/transport.js";
import type { ErrorGroup, ErrorGroups } from "../../shared/model/api.js";
import { firstJobs } from "./find.js";
import { count, note, oneLine, print, printJson, quoted, shellWord, toSeconds } from "./output.js";
import {
  connectionArguments,
  nonEmpty,
  positiveInteger,
  remoteCommand,
  run,
  type RemoteOptions,
} from "./remote.js";
import { FLAGS } from "./ways-on.js";

interface ErrorsOptions extends RemoteOptions {
  search?: string;
  limit?: number;
}

const CAUSES_SHOWN = 10;

export function addErrors(program: Command): void {
  const command = remoteCommand(program, "errors", [
    "quayside errors orders",
    'quayside errors orders --search "timed out"',
  ])
    .description("group a queue's dead letters by cause, largest first")
    .argument("<queue>")
    .option("--search <text>", "only the dead letters whose error holds this text", nonEmpty)
    .option(
      "--limit <n>",
      `how many to show (default: ${CAUSES_SHOWN}; 100 with --json)`,
      positiveInteger,
    )
    .action((queue: string, options: ErrorsOptions) =>
      run(options, async (transport) => {
        const { search, json, limit = json ? Infinity : CAUSES_SHOWN } = options;
        const reply = await readCauses(transport, queue, search);
        const groups = reply.groups.slice(0, limit);
        const isCut = groups.length < reply.groups.length;
        if (json) return printJson({ ...reply, groups, partial: reply.partial || isCut });
        const redrive = `quayside redrive ${queue}${connectionArguments(command)}`;
        const causes = groups.map(async (group) => {
          const [latest] = await firstJobs(transport, queue, { find: group.ids[0] }, 1);
          return describeCause(group, redrive, latest && wayOn(latest));
        });
        if (groups.length > 0) print((await all(causes)).join("\n\n"));
        else if (search) print(`No cause in ${queue} holds ${quoted(search)}.`);
        else print(`No dead letters in ${queue}.`);
        if (isCut)
          note(`Showing the largest ${count(limit, "cause")}. Raise --limit, or use --search.`);
        else if (reply.partial)
          note("Some dead letters are in none of these causes. Try --search.");
      }),
    );
}

/** The command names the cause by its digits, so that no error's text ever reaches a shell. */
function describeCause(group: ErrorGroup, redrive: string, way: WayOn | undefined): string {
  const { cause, error, example, search, total, lastAt, ids } = group;
  const signs = signsOf(group);
  return [
    `${count(group.count, "dead letter")}: ${oneLine(error)}`,
    ...(signs ? [`  With: ${oneLine(signs)}`] : []),
    ...(total ? [`  Only those that match the search, of ${count(total, "dead letter")}.`] : []),
    ...(example === error ? [] : [`  Such as: ${oneLine(example)}`]),
    `  Latest: job ${ids[0]} at ${toSeconds(lastAt)}`,
    `  ${redrive} --cause ${cause}${search ? ` --search=${shellWord(search)}` : ""}`,
    ...(way ? [`  It may need ${FLAGS[way]} or --from. The latest job's status says why.`] : []),
  ].join("\n");
}

function readCauses(transport: Transport, queue: string, search?: string): Promise<ErrorGroups> {
  return transport({
    method: "GET",
    path: ["manage", "queues", queue, "errors"],
    query: { search },
  });
}

/** The cause that `errors` showed under this name, with `search` if it was given one. */
export async function findCause(
  transport: Transport,
  queue: string,
  name: string,
  search?: string,
): Promise<ErrorGroup> {
  const { groups } = await readCauses(transport, queue, search ?? name);
  const group = groups.find(({ cause }) => cause === name);
  if (group) return group;
  throw new QuaysideError(
    "unknown_cause",
    `No dead letter in ${queue} has the cause ${quoted(name)}${search ? ` and holds ${quoted(search)}` : ""}. See: quayside errors ${queue}`,
  );
}
