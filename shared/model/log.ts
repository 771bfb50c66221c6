/** The latest lines that a job has logged. They lie in its row, so they need no write of their own. */
import { MAX } from "../base/limits.js";
import { clip, jsonBytes } from "../base/text.js";

export interface LogLine {
  at: number;
  attempt: number;
  text: string;
}

export interface JobLog {
  lines: LogLine[];
  /** What their texts take in the row. */
  bytes: number;
  /** How many lines the job has logged in all. */
  total: number;
}

const EMPTY: JobLog = { lines: [], bytes: 0, total: 0 };

const bytesOf = ({ text }: LogLine): number => jsonBytes(text);

export function withLogLine(log = EMPTY, whole: LogLine): JobLog {
  const line = { ...whole, text: clip(whole.text, MAX.logLineCharacters) };
  const lines = [...log.lines, line];
  let bytes = log.bytes + bytesOf(line);
  while (lines.length > MAX.logLines || bytes > MAX.logBytes)
    bytes -= bytesOf(lines.shift() as LogLine);
  return { lines, bytes, total: log.total + 1 };
}

export function hasLogLine(log = EMPTY, text: string): boolean {
  const stored = clip(text, MAX.logLineCharacters);
  return log.lines.some((line) => line.text === stored);
}
