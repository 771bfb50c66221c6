import type { Command } from "commander";
import { addDead } from "./dead.js";
import { addEvent } from "./event.js";
import { addMove } from "./move.js";
import { addPauseAndResume } from "./pause.js";
import { addRedriveAndDiscard } from "./redrive.js";
import { addSend } from "./send.js";
import { addStatus } from "./status.js";

/** Adds the commands that talk to a running app over HTTP. */
export function addRemoteCommands(program: Command): void {
  addSend(program);
  addStatus(program);
  addEvent(program);
  addDead(program);
  addRedriveAndDiscard(program);
  addMove(program);
  addPauseAndResume(program);
}
