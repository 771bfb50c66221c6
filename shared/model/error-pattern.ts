/**
 * Turns an error's message into a pattern that all errors of one cause share. It puts `#` for what
 * differs from job to job, such as ids, numbers, times, paths and addresses. It keeps status and error
 * codes, since a 404 is not a 503.
 *
 * A dead job's index row stores its pattern, so a change here regroups only the jobs that die later.
 */
import { clip } from "../base/text.js";

const MASK = "#";

const MONTHS =
  "Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?";
const WEEKDAYS =
  "Mon(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Fri(?:day)?|Sat(?:urday)?|Sun(?:day)?";

/** Stands for a URL, path or address until the end, since a status often follows one. */
const PLACE = "\uE000";

/** What ends a URL or a path. Punctuation at its end belongs to the sentence. */
const REST = String.raw`(?:[^\s"'<>\x60]*[^\s"'<>\x60.,;:!?)\]}])?`;
const START = String.raw`(?<![\p{L}\p{N}_])`;
const END = String.raw`(?![\p{L}\p{N}_]|[-.:/]\p{N})`;

/** These vary as a whole, whatever codes they seem to hold. */
const VARYING = new RegExp(
  [
    String.raw`${START}[a-z][a-z\d+]{1,20}:\/\/${REST}`,
    String.raw`(?<![\p{L}\p{N}._%+'-])[\p{L}\p{N}_%+-][\p{L}\p{N}._%+'-]*@[\p{L}\p{N}-]+(?:\.[\p{L}\p{N}-]+)*`,
    // A path from its root, and then one that is relative. "and/or" and "text/plain" are neither.
    String.raw`(?<![\p{L}\p{N}_/<#])(?:[a-z]:|~|\.\.?)?[\\/]{1,2}(?=[\p{L}\p{N}_.$])${REST}`,
    String.raw`(?<![\p{L}\p{N}_./\\-])[\p{L}\p{N}_.-]+[\\/](?:[\p{L}\p{N}_.-]+[\\/]|[\p{L}\p{N}_-]+\.[a-z])${REST}`,
    String.raw`(?<![\p{L}\p{N}_.-])[\p{L}\p{N}_.-]+\.(?:com|net|org|io|dev|app|cloud|test|example|local|internal|co\.uk|de|fr|nl|pdf|csv|json|xml|txt|png|jpe?g|gif|zip|docx?|xlsx?|mp[34])(?![\p{L}\p{N}_(]|\.\p{L}| is not (?:a function|iterable))(?::\d+)?`,
    String.raw`${START}(?:[\da-f]{0,4}:){2,7}[\da-f]{1,4}${END}`,
  ].join("|"),
  "giu",
);

/** The words of a date. Its digits go with all the others. */
const DATE_WORDS = new RegExp(
  [
    String.raw`\b(?:${WEEKDAYS}),? (?=\d|(?:${MONTHS}) \d)`,
    String.raw`\b(?:${MONTHS})\b(?=[.,]? \d)`,
    String.raw`(?<=\d )(?:${MONTHS})\b`,
    String.raw`(?<=\d\s)[AaPp][Mm]\b`,
    String.raw`(?<=:\d\d (?:[AP]M )?)(?:GMT|UTC|[A-Z]{1,2}[SD]T|CET)(?:[+-]\d{4})?(?: \([A-Za-z ]{1,60}\))?`,
  ].join("|"),
  "g",
);

const WORD = String.raw`[\p{L}\p{N}_]+(?:[-+]+[\p{L}\p{N}_]+)*`;
const GAP = String.raw`(?: is| was)?["']?\s?[:=([]?\s?["']?`;
const NOT_A_COUNT = String.raw`(?! ?(?:ms|s|seconds|bytes|rows|items|records|jobs|errors|issues)\b)`;

/** What follows one of these words belongs to one job. */
const THING =
  "user|username|customer|account|tenant|recipient|order|booking|ticket|invoice|product|sku|item|job|row|line|file|blob|slug|uuid|id|ref|reference|entry";

/** HTTP's and SMTP's failures. Where the words around a number prove little, only these count as codes. */
const STATUS = String.raw`(?:40\d|41[0-8]|42[1-9]|431|45[0-2]|50[0-8]|51[01]|52\d|535|55[0-4])${NOT_A_COUNT}${END}`;

/** A status, and the start of its own reason. */
const WITH_REASON =
  "400 Bad|401 Unauth|402 Payment|403 Forbid|404 Not|405 Method|408 Request|409 Conflict|410 Gone|412 Precond|413 (?:Payload|Content|Request)|415 Unsupp|422 Unproc|429 Too|500 Internal|501 Not|502 Bad|503 Service|504 Gateway|4\\d\\d Client Error|5\\d\\d Server Error";

/** The codes that are known by the words around them. */
const CODES = [
  // SMTP's enhanced status, as in 550-5.1.1.
  String.raw`(?:[45]\d\d[ -]|(?<=^|:\s))[45]\.\d\.\d{1,3}${END}`,
  String.raw`(?<=(?<!(?:zip|postal|post|promo|coupon|voucher|discount|product|item|verification|tracking|area|country)[ _-]?)(?:code|errno|sqlstate|hresult)${GAP})-?(?:0x[\da-f]{1,8}|[a-z]{0,6}-?\d[\da-z]{0,5})${NOT_A_COUNT}${END}`,
  String.raw`(?<=\b(?:error|error number|msg|exit) )(?:0x[\da-f]{1,8}|\d{1,5})${NOT_A_COUNT}${END}`,
  String.raw`(?<=(?:status|https?(?:\/[\d.]{1,3})?|answered|responded|replied)${GAP})[1-5]\d\d${END}`,
  String.raw`(?<=\b(?:returned|received|got|gave|said|response|failed|with|gateway|upstream|server|service|api|webhook|an?)${GAP})${STATUS}`,
  String.raw`(?<!(?:\b(?:${THING}) |#))(?=${WITH_REASON})\d{3}`,
  String.raw`(?<=^|[:([>]\s?|${PLACE}["')\]]? (?:- )?)(?<!\d:|\bid["']?: ?)${STATUS}`,
];

/** Those that are known by their shape, and names that have a digit. */
const SHAPED_CODE =
  /^(?:E\d{3,5}|E2BIG|ERR?_\w+|(?:HTTP|http)[-_]?\d{3}|(?:ORA|PLS)-\d{5}|AADSTS\d+|(?:TS|CS|MSB|IDX)\d{4,5}|P[1-6]\d{3}|(?:UTF|SHA|TLSv?|SSLv?|IPv|base|OAuth|int|S|EC)-?\d{1,3})$/;

const CODE_OR_WORD = new RegExp(`${START}(?:(${CODES.join("|")})|${WORD})`, "giu");

/** Ids that are known by the word before them. A text in quotes that has a space is a message, and stays. */
const NAMED_IDS = [
  new RegExp(String.raw`(?<=\b(?:${THING})["']?\s?[:=]?\s?["'])[^"'\s:,]{1,100}(?=["'])`, "gi"),
  new RegExp(String.raw`(?<=\b(?:${THING}) #?)[a-z]+\d[\w-]*`, "gi"),
  /(?<=\b(?:ENOTFOUND|EAI_AGAIN) )[\w.-]+/g,
  // PostgreSQL's and SQL Server's values of a duplicate key.
  /(?<=\)=\(|value is \()[^)]{1,200}(?=\))/g,
];

const AFTER_THING = new RegExp(String.raw`\b(?:${THING}) #?$`, "i");

/** An id need have no digit: `deadbeef`, `cus_NffrFeUfNVHxib`, or the `QWERTZ` of "booking QWERTZ". */
function looksRandom(word: string, before: string): boolean {
  if (/^[a-f]{8,}$/.test(word)) return true;
  if (/^[A-Z]{6,8}$/.test(word)) return AFTER_THING.test(before);
  // A name in camel case has few capitals side by side.
  return (
    word.length >= 12 &&
    /[a-z]/.test(word) &&
    (word.match(/[a-z_-][A-Z]{2}|[A-Z][a-z][A-Z]/g)?.length ?? 0) >= 2
  );
}

function maskWord(word: string, code: string | undefined, at: number, text: string): string {
  if (code !== undefined || SHAPED_CODE.test(word)) return word;
  return /\p{N}/u.test(word) || looksRandom(word, text.slice(Math.max(0, at - 12), at))
    ? MASK
    : word;
}

/** Where a long message was clipped depends on the length of its ids, so its pattern ends well before. */
const CLIPPED_CHARACTERS = 200;

export function errorPattern(message: string): string {
  const pattern = NAMED_IDS.reduce(
    (text, ids) => text.replace(ids, MASK),
    message.replace(/\s+/g, " "),
  )
    .replace(DATE_WORDS, "0")
    .replace(VARYING, PLACE)
    .replace(CODE_OR_WORD, maskWord)
    .replaceAll(PLACE, MASK)
    .replace(/[-+$€£]?#(?:[-+\s.,:/$€£[\]]{0,3}#)*/g, MASK)
    .trim();
  return message.endsWith("…") ? clip(pattern, CLIPPED_CHARACTERS) : pattern;
}
