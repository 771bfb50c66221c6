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
    const { message, name, code, stack, cause, errors } = Object(thrown) as Record<string, unknown>;
    const [text, label] = [message, code].map((part) => (typeof part === "string" ? part : ""));
    if (!text && typeof stack !== "string") {
      return depth > 0 ? show(thrown) : `The handler threw ${show(thrown)}.`;
    }
    // A connection to a name with several addresses fails with one error for each.
    const causes = [cause, ...(Array.isArray(errors) ? (errors as unknown[]) : [])]
      .filter((inner) => depth < MOST_DEPTH && inner !== undefined && inner !== null)
      .slice(0, MOST_CAUSES)
      .map((inner) => describeError(inner, depth + 1));
    const { statusCode } = Object(thrown) as Record<string, unknown>;
    const status = typeof statusCode === "number" ? ` with status ${statusCode}` : "";
    const own = text || label || String(name) + status;
    const news = [...new Set(causes)].filter((inner) => !own.includes(inner));
    return news.length > 0 ? `${own}: ${news.join("; ")}` : own;
  } catch {
    return "The handler threw a value that cannot be shown.";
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
