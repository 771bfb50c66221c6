import { MAX } from "../../base/limits.js";
import { digest } from "../../base/text.js";

/** A sender cannot shorten its ids, so one that is too long for a key ends in a hash. */
export function eventKey(id: string): string {
  return id.length > MAX.keyCharacters ? `${[...id].slice(0, 200).join("")}…${digest(id)}` : id;
}
