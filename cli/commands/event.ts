import type { Command } from "commander";
import { whyNotAwaited } from "../../shared/client/operator-words.js";
import { postEvent } from "../../shared/client/post-event.js";
import { textBody, type Transport } from "../../shared/client/transport.js";
import { findId, findJob, WHOLE_ID } from "./find.js";
import { note, print, printJson, quoted } from "./output.js";
import {
  nonEmpty,
  remoteCommand,
  run,
  UsageError,
  withEitherKey,
  type RemoteOptions,
} from "./remote.js";

interface EventOptions extends RemoteOptions {
  eventKey?: string;
  jobKey?: string;
  orderKey?: string;
  tenant?: string;
}

export function addEvent(program: Command): void {
  const command = remoteCommand(program, "event", [
    `quayside event orders JOB_ID approval '{"by": "finance"}'`,
    "quayside event orders --job-key order-1001 approval",
    `quayside event orders JOB_ID parcel '{"kg": 2}' --event-key scan-17`,
  ])
    .description("send a job an event, which it may be waiting for")
    .usage("[options] <queue> <id> <name> [data]")
    .argument("<queue>")
    .argument("[id]", "the job's id, short id or key, unless --job-key is given")
    .argument("[name]", "the event's name")
    .argument("[data]", "the event's data, as JSON")
    .option(
      "--event-key <key>",
      "tells this event from others of its name; a repeat is a duplicate",
      nonEmpty,
    )
    .option("--job-key <key>", "the job's key, in place of its id", nonEmpty)
    .option(
      "--order-key <key>",
      "with --job-key: the job's order key, to choose among several",
      nonEmpty,
    )
    .option(
      "--tenant <name>",
      "with --job-key: the job's tenant, to choose among several",
      nonEmpty,
    )
    .action((queue: string) => {
      const options = command.opts<EventOptions>();
      return run(options, (transport) => send(transport, queue, command.args.slice(1), options));
    });
}

async function send(
  transport: Transport,
  queue: string,
  args: string[],
  options: EventOptions,
): Promise<void> {
  const { eventKey, jobKey, orderKey, tenant } = options;
  if (!jobKey && (orderKey || tenant))
    throw new UsageError("--order-key and --tenant need --job-key.");
  const [givenId, name, data, extra] = jobKey ? [undefined, ...args] : args;
  if (!name || extra !== undefined || (jobKey && WHOLE_ID.test(name))) {
    throw new UsageError("Give either the job's id or --job-key, and then the event's name.");
  }
  if (data !== undefined) requireJson(data);
  const id =
    givenId === undefined
      ? (await findJob(transport, queue, { key: jobKey, orderKey, tenant })).id
      : await findId(transport, queue, givenId);
  const path = ["queues", queue, "jobs", id];
  const doubt = whyNotAwaited(await withEitherKey(transport, { method: "GET", path }), name);
  const { duplicate } = await postEvent((request) => withEitherKey(transport, request), {
    method: "POST",
    path: [...path, "events", name],
    query: { key: eventKey },
    // The text goes as it was typed, so that no number is rounded.
    body: data === undefined ? undefined : textBody(data),
  });
  const event = `the event "${name}"${eventKey ? ` with the key ${quoted(eventKey)}` : ""}`;
  if (options.json) printJson({ id, duplicate });
  else if (duplicate) print(`Job ${id} already has ${event}.`);
  else if (doubt) print(`Stored ${event} for a later wait of job ${id}.`);
  else print(`Sent ${event} to job ${id}.`);
  if (doubt && !duplicate) note(`warning: ${doubt}`);
}

function requireJson(data: string): void {
  try {
    JSON.parse(data);
  } catch {
    throw new UsageError(
      `The event's data is not JSON. Quote it for the shell, as in '{"by": "finance"}' or '"yes"'.`,
    );
  }
}
