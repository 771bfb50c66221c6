import type { Command } from "commander";
import { addAlsoMoved, alsoMovedText, type AlsoMoved } from "../../shared/client/move-words.js";
import { WHY_NOT_MOVED } from "../../shared/client/operator-words.js";
import { changeJobs } from "./bulk.js";
import { count, note, print, printJson } from "./output.js";
import { EXIT, remoteCommand, run, type RemoteOptions } from "./remote.js";

export function addMove(program: Command): void {
  remoteCommand(program, "move", ["quayside move orders purchases"])
    .description("move a paused queue's backlog to another, or all that a retired queue has")
    .argument("<from>")
    .argument("<to>")
    .action((from: string, to: string, options: RemoteOptions) =>
      run(options, async (transport, retries) => {
        const did = (moved: number): string => `Moved ${count(moved, "job")}`;
        const also: AlsoMoved = {};
        const total = await changeJobs(transport, retries, {
          path: ["manage", "queues", from, "move"],
          bodies: [{ to }],
          doing: "Moving",
          did,
          onReply: (reply) => addAlsoMoved(also, reply),
        });
        if (options.json) printJson({ ...total, ...also });
        else print(`${did(total.count)} from ${from} to ${to}.${alsoMovedText(also, count)}`);
        if (total.skipped === 0) return;
        note(`${count(total.skipped, "job")} stayed in ${from}. ${WHY_NOT_MOVED}`);
        return EXIT.incomplete;
      }),
    );
}
