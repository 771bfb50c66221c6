import type { EventSchemas } from "../model/event-types.js";

/** A queue's name, or its definition, which also gives the payload, result and progress their types. */
export type QueueRef = string | { readonly name: string };

export type InputOf<Queue> = TypesOf<Queue>["input"];
export type ResultOf<Queue> = TypesOf<Queue>["result"];
export type ProgressOf<Queue> = TypesOf<Queue>["progress"];

type TypesOf<Queue> = Queue extends { readonly "~types"?: infer Types extends Typed }
  ? Types
  : Typed;

type EventsOf<Queue> = Queue extends { readonly "~events"?: infer Events extends EventSchemas }
  ? Events
  : EventSchemas;

interface Typed {
  input: unknown;
  result: unknown;
  progress: unknown;
}

/**
 * Gives a name the types of a definition that was imported with `import type`, so that the
 * handler stays out of the bundle: `queueRef<typeof orders>("orders")`.
 */
export function queueRef<Definition extends { readonly name: string }>(
  name: Definition["name"],
): {
  readonly name: string;
  readonly "~types"?: {
    input: InputOf<Definition>;
    result: ResultOf<Definition>;
    progress: ProgressOf<Definition>;
  };
  readonly "~events"?: EventsOf<Definition>;
} {
  return { name };
}
