/** How a queue's `events` type the code that sends them. The client shares these. */
import type { StandardSchemaV1 } from "@standard-schema/spec";

/** A queue's events by name. As a type argument, this type itself stands for any event at all. */
export type EventSchemas = Readonly<Record<string, StandardSchemaV1>>;

export interface EventOptions {
  /**
   * Makes the event one of many under its name, kept in order until a wait takes it. The same key
   * again is a duplicate.
   */
  key?: string;
}

/** What follows an event's name in `sendEvent`. The data may be left out if the schema allows. */
export type EventArguments<Schema extends StandardSchemaV1, Options> = [
  StandardSchemaV1.InferInput<Schema>,
] extends [void]
  ? [data?: StandardSchemaV1.InferInput<Schema>, options?: Options]
  : unknown extends StandardSchemaV1.InferInput<Schema>
    ? [data?: unknown, options?: Options]
    : [data: StandardSchemaV1.InferInput<Schema>, options?: Options];
