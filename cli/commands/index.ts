import type { Command } from "commander";
import { addCancel } from "./cancel.js";
import { addErase } from "./erase.js";
import { addErrors } from "./errors.js";
import { addEvent } from "./event.js";
import { addJobsAndDead } from "./jobs.js";
import { addLimit } from "./limit.js";
import { addMove } from "./move.js";
import { addPauseAndResume } from "./pause.js";
import { addRedriveAndDiscard } from "./redrive.js";
import { addRerun } from "./rerun.js";
import { addRetry } from "./retry.js";
import { addSchedules } from "./schedules.js";
import { addFind } from "./search.js";
import { addSend } from "./send.js";
import { addStatus } from "./status.js";
import { addTopics } from "./topics.js";

/** Adds the commands that talk to a running app over HTTP. */
export function addRemoteCommands(program: Command): void {
  addSend(program);
  addStatus(program);
  addFind(program);
  addJobsAndDead(program);
  addErrors(program);
  addRedriveAndDiscard(program);
  addRetry(program);
  addRerun(program);
  addCancel(program);
  addErase(program);
  addEvent(program);
  addPauseAndResume(program);
  addLimit(program);
  addMove(program);
  addSchedules(program);
  addTopics(program);
}
