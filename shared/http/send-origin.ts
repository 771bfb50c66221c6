/** The header by which a client lets its retry of a debounced send be told from a new send. */
import { Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import type { SendOrigin } from "../enqueue/newer-sends.js";
import type { Call } from "./route.js";

export const SEND_HEADER = {
  "Quayside-Send":
    "`client=ID, number=N`, and in a retry `, age=SECONDS`. Keeps the retry of a debounced send from replacing a newer one",
};

const FORM = /^client=([\w-]{1,32}), *number=(\d{1,11})(?:, *age=(\d{1,5}(?:\.\d+)?))?$/;

/** Gives the origin of each of a request's items, by position. */
export type Origins = (position: number) => SendOrigin | undefined;

export function sendOrigins({ engine, request }: Pick<Call, "engine" | "request">): Origins {
  const header = request.headers.get("quayside-send");
  if (!header) return () => undefined;
  const [, client, number, age] = FORM.exec(header) ?? [];
  if (!client) {
    const detail =
      'Quayside-Send must be like "client=a81f, number=7", with ", age=1.5" in a retry.';
    throw new Refusal("invalid_request", detail);
  }
  const firstTriedAt = age ? engine.clock.now() - Math.round(Number(age) * 1000) : undefined;
  return (position) => ({
    client,
    number: Number(number) * MAX.batchJobs + position,
    firstTriedAt,
  });
}
