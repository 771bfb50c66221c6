import type { Command } from "commander";
import type { QueueSettings } from "../../shared/model/api.js";
import { print, printJson } from "./output.js";
import { remoteCommand, run, type RemoteOptions } from "./remote.js";

export function addPauseAndResume(program: Command): void {
  for (const paused of [true, false]) {
    const name = paused ? "pause" : "resume";
    remoteCommand(program, name, [`quayside ${name} orders`])
      .description(
        paused
          ? "stop a queue from starting jobs; it still accepts them"
          : "let a paused queue start jobs again",
      )
      .argument("<queue>")
      .action((queue: string, options: RemoteOptions) =>
        run(options, async (transport) => {
          const settings = await transport<QueueSettings>({
            method: "PATCH",
            path: ["manage", "queues", queue],
            json: { paused },
          });
          if (options.json) printJson(settings);
          else if (paused)
            print(`Paused ${queue}. It still accepts jobs, and running jobs finish.`);
          else print(`Resumed ${queue}.`);
        }),
      );
  }
}
