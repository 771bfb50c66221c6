/** Leaves a message to other code. A throw would use up its tries, and send it to the poison queue. */
import { toBase64, toText } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { VersionError } from "../model/format.js";
import type { HostMessage } from "../model/host.js";
import type { MessageQueue } from "../storage/store.js";
import { openNamespace } from "./namespace.js";

/** The version that the message is for may be listening too, so it stays away only briefly. */
const AWAY_SECONDS = 5;

/** Sends the message to its queue again if the namespace is another version's, and says whether it did. */
export async function putBackUnlessOurs(
  engine: Engine,
  queue: MessageQueue,
  { bytes }: HostMessage,
): Promise<boolean> {
  try {
    await openNamespace(engine);
    return false;
  } catch (error) {
    if (!(error instanceof VersionError)) throw error;
    await queue.send(engine.host.decodesMessages ? toBase64(bytes) : toText(bytes), AWAY_SECONDS);
    return true;
  }
}
