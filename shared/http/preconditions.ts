import type { Precondition } from "../model/etags.js";
import type { Incoming } from "./route.js";

export const IF_MATCH = {
  "If-Match": "The `etag` that was last read. A change since then is a 412",
};

export function preconditionOf({ headers }: Incoming): Precondition {
  return {
    ifMatch: headers.get("if-match") ?? undefined,
    ifNoneMatch: headers.get("if-none-match") ?? undefined,
  };
}
