/**
 * Turns an error's message into a pattern that all errors of one cause share. It puts `#` for what
 * differs from job to job, such as ids, numbers, times, paths and addresses. It keeps status and error
 * codes, since a 404 is not a 503.
 *
 * A dead job's index row stores its pattern, so a change here regroups only the jobs that die later.
 */
const MASK = "#";

const MONTHS =
  "Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?";
const WEEKDAYS =
  "Mon(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Fri(?:day)?|Sat(?:urday)?|Sun(?:day)?";

/** The first words of HTTP's reason phrases. */
const REASONS =
  "OK|Accepted|Moved|Found|Bad|Unauthori[sz]ed|Payment|Forbidden|Not|Method|Request|Conflict|Gone|Length|Precondition|Payload|Content|Unsupported|Unprocessable|Locked|Too|Internal|Service|Gateway|Client|Server|Error";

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
    String.raw`(?<![\p{L}\p{N}_.-])[\p{L}\p{N}_.-]+\.(?:com|net|org|io|dev|app|cloud|test|example|local|internal|co\.uk|de|fr|nl|pdf|csv|json|xml|txt|png|jpe?g|gif|zip|docx?|xlsx?|mp[34])(?![\p{L}\p{N}_(]|\.\p{L})(?::\d+)?`,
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

const WORD = String.raw`[\p{L}\p{N}_]+(?:[-+][\p{L}\p{N}_]+)*`;
const GAP = String.raw`["']?\s?[:=(]?\s?["']?`;

const NOT_A_COUNT = String.raw`(?! ?(?:ms|s|seconds|bytes|rows|items|records|jobs|errors|issues)\b)`;

/** HTTP's error statuses. Where the words around a number prove little, only these count as codes. */
const STATUS = String.raw`(?:40\d|41[0-8]|42[1-9]|431|451|50[0-8]|51[01]|52\d|55[0-4])${NOT_A_COUNT}${END}`;
const NOT_AN_ID = String.raw`(?<!(?:order|user|job|item|row|line|customer|invoice|id|number|no\.|#)${GAP})`;

/** The codes that are known by the words around them. */
const CODES = [
  String.raw`(?<=(?<!(?:zip|postal|post|promo|coupon|discount|product|item|verification|tracking|area|country)[ _-]?)(?:code|errno|error|error number|sqlstate|hresult)${GAP})-?(?:0x[\da-f]{1,8}|[a-z]{0,6}-?\d[\da-z]{0,5})${NOT_A_COUNT}${END}`,
  String.raw`(?<=(?:status|https?(?:\/[\d.]{1,3})?|answered|responded|replied)${GAP})[1-5]\d\d${END}`,
  String.raw`(?<=\b(?:returned|received|got|gave|said|response|failed|with|gateway|upstream|server|service|api|an?)${GAP})${STATUS}`,
  String.raw`${NOT_AN_ID}${STATUS}(?=[\s:(-]{1,3}(?:${REASONS})\b)`,
  String.raw`${NOT_AN_ID}(?<=^|[:([>]\s?)(?<!\d:)${STATUS}`,
  // SMTP's enhanced status, such as 5.1.1.
  String.raw`(?<=^|:\s|\b[45]\d\d[ -])[45]\.\d\.\d{1,3}${END}`,
];

/** Those that are known by their shape, and names that have a digit. */
const SHAPED_CODE =
  /^(?:E\d{3,5}|(?:ORA|PLS)-\d{5}|AADSTS\d+|(?:TS|CS|MSB|IDX)\d{4,5}|P[1-6]\d{3}|E(?:RR)?_?[A-Z]*\d?[A-Z]{2,}(?:_[A-Z\d]+)*|(?:UTF|SHA|TLSv?|SSLv?|IPv|base|OAuth|int|S|EC)-?\d{1,3})$/;

const CODE_OR_WORD = new RegExp(`${START}(?:(${CODES.join("|")})|${WORD})`, "giu");

/** An id need have no digit: `cus_NffrFeUfNVHxib`, or eight hex digits that happen to be letters. */
const ID_WITHOUT_DIGITS =
  /^(?:[a-z]{2,5}_(?=(?:[a-z]*[A-Z]){3})(?=.*[a-z])[A-Za-z]{10,}|[a-f]{8,})$/;

/** A name in quotes after one of these words is that job's own. After another, such as "column", it is the cause. */
const QUOTED_ID =
  /\b((?:user|customer|account|order|tenant|id|key|recipient|sku|product|invoice|file|blob|name|username|slug)\s?[:=]?\s?)(["'])[^"']{1,100}\2/gi;

function maskWord(word: string, code: string | undefined): string {
  if (code !== undefined || SHAPED_CODE.test(word)) return word;
  return /\p{N}/u.test(word) || ID_WITHOUT_DIGITS.test(word) ? MASK : word;
}

export function errorPattern(message: string): string {
  return message
    .replace(/\s+/g, " ")
    .replace(QUOTED_ID, `$1$2${MASK}$2`)
    .replace(DATE_WORDS, "0")
    .replace(VARYING, MASK)
    .replace(CODE_OR_WORD, maskWord)
    .replace(/[-+$€£]?#(?:[-+\s.,:/$€£[\]]{0,3}#)*/g, MASK)
    .trim();
}
