import { InvalidArgumentError, Option, type Command } from "commander";
import { PRIORITIES } from "../../shared/model/priorities.js";
import { FORMATS } from "../records/record.js";
import { nonEmpty, positiveInteger, remoteCommand, run, seconds } from "./remote.js";
import type { SendOptions } from "./send/send-file.js";

export function addSend(program: Command): void {
  remoteCommand(program, "send", [
    "quayside send orders orders.csv --wait",
    "quayside send orders orders.csv --key-field id --order-key-field customer",
    "quayside send mail newsletter.csv --tenant-field account --priority low",
    `echo '{"id": 7}' | quayside send orders`,
  ])
    .description("send a job for each record of a CSV, TSV, JSON or NDJSON file")
    .argument("<queue>")
    .argument("[file]", "default: standard input")
    .option("--key-field <name>", "the field that holds each job's idempotency key", nonEmpty)
    .option(
      "--key-prefix <text>",
      "put before each key; alone, before each record's number",
      nonEmpty,
    )
    .option("--order-key-field <name>", "records that share this field run in order", nonEmpty)
    .option("--tenant-field <name>", "the field that holds each job's tenant", nonEmpty)
    .addOption(
      new Option("--priority <level>", "the jobs' priority (default: normal)")
        .choices(PRIORITIES)
        .conflicts("priorityField"),
    )
    .option("--priority-field <name>", "the field that says high, normal or low", nonEmpty)
    .option("--group <label>", "the jobs' label (default: made from the content)", nonEmpty)
    .option("--wait", "wait until every job has ended")
    .addOption(
      new Option("--timeout <seconds>", "wait, but no longer than this")
        .argParser(seconds)
        .implies({ wait: true }),
    )
    .optionsGroup("Reading the file:")
    .addOption(new Option("--format <name>", "default: from the name or content").choices(FORMATS))
    .option("--encoding <name>", "such as windows-1252 (default: UTF-8)")
    .option("--delimiter <char>", "a table's delimiter (default: detected)", delimiter)
    .option("--header-line <n>", "the line that holds the column names", positiveInteger)
    .option(
      "--columns <a,b,c>",
      "the column names, if there is no header or to replace those on --header-line",
      (text) => nonEmpty(text).split(","),
    )
    .option("--no-trim", "keep spaces around values that are not quoted")
    .option(
      "--all-rows",
      "also send rows that look like a header, a comment, units, totals or a rule",
    )
    .action((queue: string, file: string | undefined, options: SendOptions) =>
      run(options, async (transport) => {
        const { sendFile } = await import("./send/send-file.js");
        return sendFile(transport, queue, file, options);
      }),
    );
}

function delimiter(text: string): string {
  if (text === "tab" || text === "\\t") return "\t";
  if (/^[^"\r\n]$/u.test(text)) return text;
  throw new InvalidArgumentError('Give one character other than a quote, or "tab".');
}
