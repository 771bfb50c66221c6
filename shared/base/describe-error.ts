import { stringifyJson } from "./bigint-json.js";
import { opaqueClassOf } from "./strict-json.js";

const MOST_DEPTH = 4;
const MOST_CAUSES = 5;

/**
 * Says what went wrong, from any value that was thrown. It includes the causes, since `fetch` and
 * others say little without them. It never throws, even for a value that throws when it is read.
 */
export function describeError(thrown: unknown, depth = 0): string {
  try {
    if (typeof thrown === "string" && thrown !== "") return thrown;
    const { message, name, code, stack } = Object(thrown) as Record<string, unknown>;
    const [text, label] = [message, code].map((part) => (typeof part === "string" ? part : ""));
    if (!text && typeof stack !== "string") {
      return depth > 0 ? show(thrown) : `The handler threw ${show(thrown)}.`;
    }
    const causes = causesOf(thrown, depth).map((inner) => describeError(inner, depth + 1));
    const { statusCode } = Object(thrown) as Record<string, unknown>;
    const status = typeof statusCode === "number" ? ` with status ${statusCode}` : "";
    const own = text || label || String(name) + status;
    const news = [...new Set(causes)].filter((inner) => !own.includes(inner));
    return news.length > 0 ? `${own}: ${news.join("; ")}` : own;
  } catch {
    return "The handler threw a value that cannot be shown.";
  }
}

/** A connection to a name with several addresses fails with one error for each. */
function causesOf(thrown: unknown, depth: number): unknown[] {
  const { cause, errors } = Object(thrown) as Record<string, unknown>;
  return [cause, ...(Array.isArray(errors) ? (errors as unknown[]) : [])]
    .filter((inner) => depth < MOST_DEPTH && inner !== undefined && inner !== null)
    .slice(0, MOST_CAUSES);
}

const CODE_FIELDS = ["name", "type", "code", "status", "statusCode"];
/** Libraries add their own, such as `decline_code` and `httpStatusCode`. Others, such as `verificationCode`, may be secrets. */
const OTHER_CODE =
  /(?:err|error|status|response|result|reason|failure|fault|decline|exit|sub)_?code$/i;
const CODE = /^[\w.:/-]{1,64}$/;
const MOST_CODES = 12;

/** These names say how an attempt ends, and nothing of its cause. */
const PLAIN_NAMES = ["Error", "PermanentError", "DelayedFailure"];

export function isCode(text: string): boolean {
  return CODE.test(text) && !PLAIN_NAMES.includes(text);
}

/** The names, codes and statuses that an error and its causes carry. It never throws. */
export function codesOf(thrown: unknown, depth = 0): string[] {
  try {
    if (typeof thrown !== "object" || thrown === null) return [];
    const own = thrown as Record<string, unknown>;
    const { status, statusCode } = Object(own.response) as Record<string, unknown>;
    const others = [own, Object(own.$metadata) as typeof own].flatMap((holder) =>
      Object.keys(holder).flatMap((key) => (OTHER_CODE.test(key) ? [holder[key]] : [])),
    );
    // SQL Server numbers its errors. A card's or a phone's number is text.
    const number = typeof own.number === "number" ? own.number : undefined;
    const codes = [...CODE_FIELDS.map((key) => own[key]), number, ...others, status, statusCode]
      .flatMap((value) =>
        typeof value === "string" || typeof value === "number" ? `${value}` : [],
      )
      .filter(isCode);
    const inner = causesOf(thrown, depth).flatMap((cause) => codesOf(cause, depth + 1));
    return [...new Set([...codes, ...inner])].slice(0, MOST_CODES);
  } catch {
    return [];
  }
}

function show(value: unknown): string {
  if (typeof value !== "object" || value === null) return value === "" ? '""' : String(value);
  const kind = opaqueClassOf(value);
  const { status } = value as { status?: unknown };
  if (kind) return typeof status === "number" ? `a ${kind} with status ${status}` : `a ${kind}`;
  try {
    return stringifyJson(value);
  } catch {
    // It is circular. Its plain properties may still tell the cause.
    return stringifyJson(
      Object.fromEntries(Object.entries(value).filter(([, item]) => Object(item) !== item)),
    );
  }
}
