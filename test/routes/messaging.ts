import { defineQueue } from "../../shared/app/define-queue.js";
import { messagingApp } from "../fixtures/messaging/options.js";
import { messagingCalls } from "../support/messaging.js";
import { MemoryRig } from "./rig.js";

export * from "../support/messaging.js";

/** Two instances of the messaging fixture on the memory store. */
export function memoryMessaging() {
  const rig = new MemoryRig({}, messagingApp(defineQueue));
  return Object.assign(
    rig,
    messagingCalls((instance) => rig.apis[instance]),
  );
}
