import { PROBLEMS, type ProblemCode } from "../base/errors.js";
import { stringifyJson } from "../base/json.js";
import type { Problem } from "../model/api.js";
import type { Reply } from "./route.js";

export function json(status: number, value: unknown, headers?: Record<string, string>): Reply {
  return {
    status,
    headers: { "content-type": "application/json", ...headers },
    body: `${stringifyJson(value)}\n`,
  };
}

/** An RFC 9457 problem. */
export function problem(
  code: ProblemCode,
  detail: string,
  headers?: Record<string, string>,
): Reply {
  const [status, title] = PROBLEMS[code];
  const body: Problem = { type: `urn:quayside:problem:${code}`, title, status, code, detail };
  return json(status, body, {
    "content-type": "application/problem+json",
    ...((status === 429 || status === 503) && { "retry-after": "2" }),
    ...headers,
  });
}
