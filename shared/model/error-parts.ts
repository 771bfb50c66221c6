/**
 * Cuts an error's message into parts, and says of each how readily it may be taken for an id. A word's
 * shape is only a hint. causes.ts decides, from how the part differs among the dead letters.
 */

export interface Part {
  text: string;
  /** A `word` has no digit, and a `token` has. A `span` is what lies in quotes, or the rest of a path. */
  kind: "fixed" | "word" | "token" | "span";
  /** How many different values it takes to show that the part is an id. */
  evidence: number;
  /** The parts of a span, unless the span is only ever compared whole. */
  inner?: Part[];
}

/** For what is an id even if it repeats. */
export const CERTAIN = 1;
export const SURE = 2;
export const LIKELY = 3;
const UNSURE = 5;
/** For what may be a code, a column's name or a message of its own. */
export const DOUBTFUL = 16;

export const MASK = "#";

const MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}";
const WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}";
const DATE = String.raw`\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}|(?:${WEEKDAY},? )?(?:${MONTH} \d\d?,?|\d\d? ${MONTH}) \d{4}`;
const ZONE = String.raw`(?: [AP]M)?(?:Z| GMT| UTC)?(?:[+-]\d\d:?\d\d(?: \([A-Za-z ]{1,60}\))?)?`;
const CLOCK = String.raw`\d\d?:\d\d(?::\d\d(?:\.\d+)?)?${ZONE}`;
const TIME = String.raw`(?<![\w.])(?<time>(?:${DATE})(?:(?:T|,? )${CLOCK})?|(?<!:)${CLOCK})(?!\w)`;

const LETTER = String.raw`[\p{L}\p{N}_]`;
const TOKEN = String.raw`(?<token>${LETTER}+(?:[-.+@']${LETTER}+)*)`;
const QUOTED = String.raw`(?<!${LETTER})(?<open>["'\x60])(?<quoted>.{1,300}?)(?=\k<open>(?!${LETTER}))(?<close>.)`;
/** A URL's host is no part of its path, since it tells one service from another. */
const PATH = String.raw`(?<![:/])(?<slash>[/\\])(?!/)(?<path>[^\s"'<>]*[^\s"'<>.,;:)\]}])`;

const IN_MESSAGE = new RegExp([TIME, QUOTED, PATH, TOKEN].join("|"), "gu");
const IN_SPAN = new RegExp([TIME, TOKEN].join("|"), "gu");
const IN_NAME = new RegExp(String.raw`${TIME}|(?<token>[\p{L}\p{N}]+)`, "gu");

/** What follows one of these words belongs to one job, or is a code. */
const AFTER_THING =
  /\b(?:user|username|customer|account|tenant|recipient|order|booking|ticket|invoice|product|sku|item|job|row|line|file|blob|slug|uuid|id|ref|reference|entry|at \w+)["']?[:=]? ?[#"']?$/i;
const AFTER_CODE = /(?:code|status|errno|sqlstate|hresult|error|exit|msg)\W{0,4}$/i;
/** A name in quotes after one of these belongs to the schema, even if a tool made it up. */
const AFTER_SCHEMA = /\b(?:constraint|index|key|column|field|path|table):? $/i;
/** As in `/orders/17`. */
const AFTER_COLLECTION = /[a-z]s\/$/;
const BEFORE_UNIT = /^ ?(?:ms|s|seconds|bytes|rows)\b/;

const STATUS = /^[45](?:\d\d|\.\d\.\d+)(?![\w.])/;
const SHAPED_CODE = /^(?:[A-Z]+[-_]?\d+|0x[\dA-Fa-f]+)$/;
const NAME = /^[A-Za-z_][\w./]*$/;
const HOST = /^[a-z][\w-]*(?:\.[\w-]+)+\.[a-z]{2,}$/;
const FILE = /\.[A-Za-z]\w{1,4}$/;

const digitsIn = (text: string): number => text.match(/\p{N}/gu)?.length ?? 0;

/** A random id often turns from digits to letters or between cases, as a code or a name in camel case does not. */
function looksRandom(text: string): boolean {
  const turns = text.match(/[a-z][A-Z]{2}|[A-Z][a-z][A-Z]|\d[A-Za-z]/g)?.length ?? 0;
  return /^[\w-]{12,}$/.test(text) && turns >= 3;
}

/** `before` and `after` are the text around it. */
function evidenceFor(text: string, isSpan: boolean, before: string, after: string): number {
  const digits = digitsIn(text);
  const words = text.split(" ").length;
  const isName = NAME.test(text) && digits < 3;
  if (isSpan && NAME.test(text) && AFTER_SCHEMA.test(before)) return DOUBTFUL;
  if (looksRandom(text)) return CERTAIN;
  if ((digits > 0 || isSpan) && words <= 3 && AFTER_THING.test(before))
    return STATUS.test(text) || isName || words > 1 ? LIKELY : SURE;
  if (words > 1 && /\p{L}{2} \p{L}{2}/u.test(text)) return DOUBTFUL;
  if (/^[\d.]+m?s$|^\S+@\S+$/.test(text) || (digits > 0 && BEFORE_UNIT.test(after))) return SURE;
  if (STATUS.test(text) || SHAPED_CODE.test(text) || AFTER_CODE.test(before)) return DOUBTFUL;
  if (/^\d{7,}$/.test(text) || (/^\d+$/.test(text) && AFTER_COLLECTION.test(before))) return SURE;
  if (isName || HOST.test(text) || (digits === 0 && !isSpan)) return DOUBTFUL;
  return isSpan || /\p{L}/u.test(text) ? LIKELY : UNSURE;
}

function cut(text: string, pattern: RegExp): Part[] {
  const parts: Part[] = [];
  const addFixed = (fixed = ""): void => {
    const last = parts.at(-1);
    if (last?.kind === "fixed") last.text += fixed;
    else if (fixed) parts.push({ text: fixed, kind: "fixed", evidence: Infinity });
  };
  let end = 0;
  for (const { 0: whole, index, groups = {} } of text.matchAll(pattern)) {
    const { time, open, close, slash, token = "" } = groups;
    const span = groups.quoted ?? groups.path;
    addFixed(text.slice(end, index) + (time ? MASK : (open ?? slash ?? "")));
    end = index + whole.length;
    if (time) continue;
    // `orderId` and `order_id` end with the word "id".
    const before = text
      .slice(Math.max(0, index - 24), index)
      .replace(/_|(?<=[a-z])(?=I[dD])/g, " ");
    const evidence = evidenceFor(span ?? token, !!span, before, text.slice(end, end + 9));
    if (!span) parts.push({ text: token, kind: digitsIn(token) > 0 ? "token" : "word", evidence });
    else {
      const inner = cut(span, IN_SPAN);
      const isWhole = inner.length === 1 || (evidence < DOUBTFUL && AFTER_THING.test(before));
      const timeless = inner.map((part) => part.text).join("");
      // Routes that differ in more than their ids are different calls.
      const isRoute = slash && !isWhole && !FILE.test(span);
      parts.push({
        text: timeless,
        kind: "span",
        evidence: isRoute ? DOUBTFUL : evidence,
        inner: isWhole ? undefined : inner,
      });
    }
    addFixed(close);
  }
  addFixed(text.slice(end));
  return parts;
}

/** Where a long message was clipped depends on the length of its ids, so it keeps a multiple of this many parts. */
const CLIPPED_PARTS = 40;

/** A time is always masked, since many jobs may die in one second. */
export function partsOfMessage(message: string): Part[] {
  const parts = cut(message.replace(/\s+/g, " ").trim(), IN_MESSAGE);
  if (!message.endsWith("…") || parts.length <= 3 * CLIPPED_PARTS) return parts;
  // The last two are the mark and the word that it cut.
  const kept = Math.floor((parts.length - 2) / CLIPPED_PARTS) * CLIPPED_PARTS;
  return [...parts.slice(0, kept), { text: "…", kind: "fixed", evidence: Infinity }];
}

/** A step's name may have an id in it, as `mail-17` has. */
export function partsOfStep(name: string): Part[] {
  return cut(name, IN_NAME);
}
