import type { WayOn } from "../shared/client/operator-words.js";
import type {
  JobState,
  Limits,
  Priority,
  QueueSettings,
  QueueStatus,
} from "../shared/model/api.js";

export const STATE_NAMES: Record<JobState, string> = {
  queued: "Queued",
  running: "Running",
  done: "Done",
  dead: "Dead",
  cancelled: "Cancelled",
};

/** What a dead letter that needs each way on is called in a list. */
export const STUCK_NAMES: Record<WayOn, string> = {
  acceptChanges: "Diverged",
  retrySteps: "Cannot be retried",
};

export const PRIORITY_NAMES: Record<Priority, string> = {
  high: "High",
  normal: "Normal",
  low: "Low",
};

export const KIND_NAMES: Record<QueueSettings["kind"], string> = {
  code: "Handler",
  pull: "Pull",
  webhook: "Webhook",
  retired: "No longer in the code",
};

export function number(value: number): string {
  return value.toLocaleString("en");
}

export function plural(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function shortId(id: string): string {
  return id.slice(0, 8);
}

/** Spells out the characters that change the order in which text is drawn, as in `⟨U+202E⟩`. */
export function markBidi(text: string): string {
  const hex = (control: string): string => control.charCodeAt(0).toString(16).toUpperCase();
  return text.replace(/\p{Bidi_Control}/gu, (control) => `⟨U+${hex(control).padStart(4, "0")}⟩`);
}

export function unmarkBidi(text: string): string {
  return text.replace(/⟨U\+([\dA-F]{4})⟩/g, (mark, hex: string) => {
    const character = String.fromCharCode(parseInt(hex, 16));
    return markBidi(character) === mark ? character : mark;
  });
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The jobs in a state, with a `+` when a count stopped at its cap. */
export function countOf(state: JobState, ...queues: QueueStatus[]): string {
  const capped = queues.some(({ lowerBounds }) => lowerBounds.includes(state));
  return number(sum(queues.map(({ counts }) => counts[state]))) + (capped ? "+" : "");
}

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
] as const;

/** In its largest units, such as `4 min 10 s`. */
export function duration(seconds: number, units = 2): string {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 10 && units > 1) return `${Number(seconds.toFixed(1))} s`;
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  const parts = UNITS.slice(first, first + units).flatMap(([name, size]) => {
    const amount = Math.floor(seconds / size);
    seconds -= amount * size;
    return amount > 0 ? `${number(amount)} ${name}` : [];
  });
  return parts.join(" ");
}

const PERIODS: Record<number, string> = { 1: "second", 60: "minute", 3600: "hour", 86_400: "day" };

export function per(seconds: number): string {
  return `per ${PERIODS[seconds] ?? duration(seconds)}`;
}

export function between(from: string, to: string): string {
  return duration((Date.parse(to) - Date.parse(from)) / 1000);
}

export function relativeTime(time: string, now: number): string {
  const seconds = (Date.parse(time) - now) / 1000;
  if (Math.abs(seconds) < 5) return "just now";
  return seconds > 0
    ? `in ${duration(seconds, seconds < 3600 ? 1 : 2)}`
    : `${duration(-seconds, 1)} ago`;
}

const CLOCK = {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
  timeZoneName: "short",
} as const;
const DATE = { year: "numeric", month: "short", day: "numeric" } as const;

/** With its zone, which is the browser's unless one is given. */
export function fullTime(time: string, timeZone?: string): string {
  try {
    return new Date(time).toLocaleString(undefined, { ...DATE, ...CLOCK, timeZone });
  } catch {
    // An older browser may not know a zone that the app does.
    return time;
  }
}

export function exactTime(ms: number): string {
  return new Date(ms).toLocaleTimeString(undefined, CLOCK);
}

export function localZone(): string | undefined {
  const parts = new Intl.DateTimeFormat(undefined, CLOCK).formatToParts();
  return parts.find(({ type }) => type === "timeZoneName")?.value;
}

export function clockTime(ms: number): string {
  return new Date(ms).toLocaleTimeString(undefined, { timeStyle: "short", hourCycle: "h23" });
}

export function size(bytes: number): string {
  if (bytes < 1024) return plural(bytes, "byte");
  const kib = bytes / 1024;
  return kib < 1024 ? `${kib.toFixed(1)} KiB` : `${(kib / 1024).toFixed(1)} MiB`;
}

export function limitsOf({ concurrency, rate }: Limits = {}): string[] {
  return [
    ...(concurrency ? [`${number(concurrency)} at a time`] : []),
    ...(rate ? [`${number(rate.limit)} ${per(rate.perSeconds)}`] : []),
  ];
}

/** The limits of the whole queue, and then those for each tenant. */
export function queueLimitsOf(queue: QueueSettings): string[] {
  return [
    ...limitsOf(queue),
    ...limitsOf(queue.perTenant).map((text) => `${text} for each tenant`),
  ];
}

/** A queue's kind and limits on one line. */
export function summaryOf(queue: QueueSettings): string {
  if (queue.kind === "retired") return KIND_NAMES.retired;
  const shared = queue.sharedLimit ? [`shared limit ${queue.sharedLimit}`] : [];
  const batch = queue.batch ? [`calls of up to ${number(queue.batch.size)} jobs`] : [];
  return [KIND_NAMES[queue.kind], ...batch, ...queueLimitsOf(queue), ...shared].join(" · ");
}
