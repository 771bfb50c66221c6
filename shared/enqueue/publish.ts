import { orRefusal, Refusal } from "../base/errors.js";
import { all } from "../base/tasks.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { Queue } from "../model/queue.js";
import { outwaitClosing } from "../operations/delete.js";
import { StorageError } from "../storage/store.js";
import { route } from "./bindings.js";
import { Intake, type Accepted } from "./insert.js";
import { draftJob, type Submission, type SubmitOptions } from "./new-job.js";

export interface PublishOptions extends SubmitOptions {
  /** Whether a message that matches no binding is refused. */
  mandatory: boolean;
}

/**
 * Gives each matching queue one copy. If any queue refuses, none gets it. After a storage failure
 * some may have it, and a repeat with the same key completes the rest.
 */
export async function publish(
  engine: Engine,
  topic: string,
  submission: Submission,
  options: PublishOptions,
): Promise<Accepted[]> {
  const { routingKey = "" } = submission;
  const queues = await openQueues(engine, topic, routingKey);
  if (queues.length === 0 && options.mandatory) {
    throw new Refusal("unroutable", `No binding of "${topic}" matches ${quote(routingKey)}.`);
  }
  const named = ({ name }: Queue, { code, message }: Refusal): Refusal =>
    new Refusal(code, `For the queue "${name}": ${message}`);

  const intakes: Intake[] = [];
  try {
    const check = async (queue: Queue): Promise<void> => {
      const copy = { ...submission, routingKey };
      const draft = await orRefusal(() => draftJob(engine, queue, copy, options));
      const intake = new Intake(engine, queue, [draft], options);
      intakes.push(intake);
      await intake.check({ thorough: queues.length > 1 });
      const [result] = intake.results;
      if (result instanceof Refusal) throw named(queue, result);
    };
    await all(queues.map(check));
    intakes.sort((a, b) => (a.queue.name < b.queue.name ? -1 : 1));
    const results = await all(intakes.map((intake) => intake.store()));
    return results.map(([result], i) => {
      if (result instanceof Refusal) throw named((intakes[i] as Intake).queue, result);
      return result as Accepted;
    });
  } finally {
    for (const intake of intakes) intake.release();
  }
}

/**
 * A queue that is being deleted may yet stay, so it can be neither skipped nor allowed to refuse
 * for all the others. The publish waits to see which it is.
 */
async function openQueues(engine: Engine, topic: string, routingKey: string): Promise<Queue[]> {
  const settled = (await route(engine, topic, routingKey)).map(async (queue) => {
    const current = queue.record.closing ? await outwaitClosing(engine, queue.name) : queue;
    if (current?.storageName !== queue.storageName) return [];
    if (!current.record.closing) return [current];
    throw new StorageError(`The delete of the bound queue "${queue.name}" has yet to end.`);
  });
  return (await all(settled)).flat();
}
