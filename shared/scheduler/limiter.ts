/** A queue's gate in storage: one row, changed under its ETag. */
import type { Engine } from "../engine/engine.js";
import type { Rate } from "../model/api.js";
import { controlPartition } from "../model/ids.js";
import { admit, book, type Admission, type Gate, type Request } from "../model/limiter-rules.js";
import type { Queue } from "../model/queue.js";
import { editDocument, type Edit } from "../records/documents.js";

function editGate<Result>(
  engine: Engine,
  queue: Queue,
  edit: (gate: Gate, now: number) => ReturnType<Edit<Gate, Result>>,
): Promise<Result> {
  const address = { partition: controlPartition(queue), key: "gate" };
  return editDocument<Gate, Result>(engine, address, (gate = { slots: {} }) =>
    edit(gate, engine.clock.now()),
  );
}

/** `at` is when the admission was decided. */
export function askGate(
  engine: Engine,
  queue: Queue,
  request: Request,
): Promise<Admission & { at: number }> {
  return editGate(engine, queue, (before, now) => {
    const { gate, admission } = admit(before, queue, request, now);
    return { value: gate, result: { ...admission, at: now } };
  });
}

/** Returns the time of the start that it booked. */
export function bookStart(engine: Engine, queue: Queue, rate: Rate): Promise<number> {
  return editGate(engine, queue, (before, now) => {
    const { gate, startAt } = book(before, rate, now);
    return { value: gate, result: startAt };
  });
}

/** Says whether the slot was still there. */
export function renewSlot(
  engine: Engine,
  queue: Queue,
  holder: string,
  end: number,
): Promise<boolean> {
  return editGate(engine, queue, (gate) =>
    holder in gate.slots
      ? { value: { ...gate, slots: { ...gate.slots, [holder]: end } }, result: true }
      : { result: false },
  );
}

/** Says whether a job is waiting for the slot. */
export function releaseSlot(engine: Engine, queue: Queue, holder: string): Promise<boolean> {
  return editGate(engine, queue, (gate) => {
    const slots = { ...gate.slots };
    delete slots[holder];
    return { value: { ...gate, slots }, result: gate.backlog === true };
  });
}

/** The caller must then look for due jobs: any parked before this will be there to see. */
export function clearBacklog(engine: Engine, queue: Queue): Promise<void> {
  return editGate(engine, queue, (gate) => ({
    value: { ...gate, backlog: undefined, alarm: undefined },
    result: undefined,
  }));
}
