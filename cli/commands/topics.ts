import type { Command } from "commander";
import type { TopicStatus } from "../../shared/model/api.js";
import { oneLine, print, printJson, printTable } from "./output.js";
import { nonEmpty, remoteCommand, run, type RemoteOptions } from "./remote.js";

interface TopicsOptions extends RemoteOptions {
  remove?: string;
}

export function addTopics(program: Command): void {
  remoteCommand(program, "topics", ["quayside topics", "quayside topics --remove evnets"])
    .description("list the topics and their bindings, or remove a topic")
    .option("--remove <topic>", "remove one that was made at run time, with its bindings", nonEmpty)
    .action((options: TopicsOptions) =>
      run(options, async (transport) => {
        const { remove, json } = options;
        const path = ["manage", "topics"];
        if (remove) {
          const reply = await transport({ method: "DELETE", path: [...path, remove] });
          return json ? printJson(reply) : print(`Removed the topic ${remove}.`);
        }
        const { topics } = await transport<{ topics: TopicStatus[] }>({ method: "GET", path });
        if (json) return printJson({ topics });
        if (topics.length === 0) return print("The app has no topics.");
        printTable([["TOPIC", "MADE", "QUEUE", "PATTERNS"], ...topics.flatMap(rowsOf)]);
      }),
    );
}

function rowsOf({ name, inCode, bindings }: TopicStatus): string[][] {
  const topic = [name, inCode ? "in code" : "at run time"];
  if (bindings.length === 0) return [[...topic, "-", "-"]];
  return bindings.map(({ queue, patterns, retired }) => [
    ...topic,
    retired ? `${queue} (retired)` : queue,
    oneLine(patterns.join(" ")),
  ]);
}
