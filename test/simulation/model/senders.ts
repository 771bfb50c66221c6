/** Two senders give one job messages. Each sends its next only once its last has been accepted. */
import type { Entry, Ledger } from "../checks/ledger.js";
import { requireJob, requireQueue, sendEvent } from "../engine.js";
import { insist } from "./instance.js";
import { MESSAGE } from "./workflows.js";

const MESSAGES = 4;

/** The largest goes to a blob of its own, which a page may come to name. */
const SIZES = [0, 0, 7000, 9000];

/** Gives the reply's value, or nothing if the job did not take the event. */
export async function sendTo(
  { world }: Ledger,
  entry: Entry,
  name: string,
  data: unknown,
  key?: string,
) {
  const { value, refusal } = await insist(world, 2, async (engine) => {
    const queue = await requireQueue(engine, entry.queue);
    const known = await requireJob(engine, queue, entry.job.id);
    if (known.job.incarnation === entry.job.incarnation)
      return sendEvent(engine, queue, known, name, JSON.stringify(data), key);
  });
  if (refusal) world.count(`refused: ${refusal}`);
  return value;
}

export function sendMessages(ledger: Ledger, { job }: Entry) {
  const { world, messages } = ledger;
  const latest = () => ledger.entryOf(job.incarnation);
  async function sender(from: string) {
    for (let number = 0; number < MESSAGES; number++) {
      const message = { from, number, text: ".".repeat(world.pick(SIZES)) };
      const key = from + number;
      await world.sleep(world.upTo(world.pick([0, 50, 6000])));
      for (let sends = world.pick([1, 1, 2]); sends > 0; sends--) {
        if (!(await sendTo(ledger, latest(), MESSAGE, message, key))) return;
        messages.accepted(latest(), key);
      }
    }
  }
  return Promise.all(["a", "b"].map(sender));
}
