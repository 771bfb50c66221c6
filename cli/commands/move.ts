import type { Command } from "commander";
import { WHY_NOT_MOVED } from "../../shared/client/operator-words.js";
import { changeJobs } from "./bulk.js";
import { count, note, print, printJson } from "./output.js";
import { EXIT, remoteCommand, run, type RemoteOptions } from "./remote.js";

export function addMove(program: Command): void {
  remoteCommand(program, "move", ["quayside move orders purchases"])
    .description("move the unfinished and dead jobs of a retired or paused queue to another")
    .argument("<from>")
    .argument("<to>")
    .action((from: string, to: string, options: RemoteOptions) =>
      run(options, async (transport, retries) => {
        const did = (moved: number): string => `Moved ${count(moved, "job")}`;
        const total = await changeJobs(transport, retries, {
          path: ["manage", "queues", from, "move"],
          bodies: [{ to }],
          doing: "Moving",
          did,
        });
        if (options.json) printJson(total);
        else print(`${did(total.count)} from ${from} to ${to}.`);
        if (total.skipped === 0) return;
        note(`${count(total.skipped, "job")} stayed in ${from}. ${WHY_NOT_MOVED}`);
        return EXIT.incomplete;
      }),
    );
}
