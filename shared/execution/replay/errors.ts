/** A failure as the journal holds it, and back. */
import { markValue } from "../../base/brand.js";
import { describeError } from "../../base/describe-error.js";
import { addClasses } from "../../base/error-classes.js";
import { clip } from "../../base/text.js";
import type { Ended, Outcome } from "../../model/journal.js";
import { decodeValue, encodeValue } from "../../model/step-values.js";
import type { JournalWriter } from "./journal-writer.js";

export const MESSAGE_CHARACTERS = 300;

export async function storeError(
  writer: JournalWriter,
  error: unknown,
): Promise<Omit<Outcome, "position" | "at">> {
  const { text, encoding } = encodeValue(error, { isThrown: true });
  const message = clip(describeError(error), MESSAGE_CHARACTERS);
  return { threw: true, error: message, value: await writer.store(text), encoding };
}

/** Rejects with a copy of the error. */
export async function readError(writer: JournalWriter, entry: Ended): Promise<never> {
  const { name, value, encoding, isVague, isPermanent } = entry;
  const error = decodeValue(name, { text: await writer.load(value), encoding });
  // Without its classes, its name is the best evidence.
  if (isVague && error instanceof Error) {
    addClasses(error, [error.name, "Error", ...(isPermanent ? ["PermanentError"] : [])]);
    if (isPermanent) markValue(error, ["PermanentError"]);
  }
  throw error;
}
