import { describeIssues } from "../base/errors.js";
import type { SharedLimit } from "../model/limiter.js";
import { SharedLimit as Options } from "../model/settings.js";

/** Describes a limit that several queues share, by giving it as their `sharedLimit`. */
export function defineLimit(options: SharedLimit): SharedLimit {
  const { data, error } = Options.safeParse(options);
  const name = (options as Partial<typeof options> | undefined)?.name ?? "";
  if (error)
    throw new Error(`The limit "${name}" is wrongly defined. ${describeIssues(error.issues)}`);
  return data;
}
