/** What the engine must know of the host that runs it. */
export interface HostSettings {
  /** `functionTimeout`. Past it the host restarts the worker, with every job on it. */
  timeoutSeconds: number;
  /** `maxPollingInterval`. */
  pollingSeconds: number;
  /** Whether the host decodes messages from base64 before it delivers them. */
  decodesMessages: boolean;
  /** In development a failure's log line shows its message, which may quote the payload. */
  development: boolean;
  /** Whether a run that ends as planned logs a line outside development too. Default: no. */
  logsEveryRun?: boolean;
  /** Whether a stream of wake-ups may wait some milliseconds for each other. A clock that a test moves cannot. */
  gathers?: boolean;
  /** Whether a trigger starts the jobs that it makes due, with no wake-up. Default: yes. */
  startsAtOnce?: boolean;
  /** Whether this app may migrate the storage of an earlier version, which shuts that out. Default: yes. */
  mayMigrate?: boolean;
  /** How long a replay waits for the handler to make a call that an earlier run made. Default: 30. */
  patienceSeconds?: number;
  /** The memory of the instance, without what Flex adds for the host. Default: 2,048. */
  memoryMb?: number;
}

/** What an idle worker takes. Flex gives the host 272 MB on top of an instance's size. */
const IDLE_MB = 110;
const DEFAULT_MEMORY_MB = 2048;

/** Scales a budget that suits an instance of 2,048 MB to the memory that this one has free. */
export function scaleToInstance(
  { memoryMb = DEFAULT_MEMORY_MB }: HostSettings,
  bytes: number,
): number {
  return Math.floor((bytes * (memoryMb - IDLE_MB)) / (DEFAULT_MEMORY_MB - IDLE_MB));
}

export interface Log {
  log(...values: unknown[]): void;
  warn(...values: unknown[]): void;
}

/** A queue message as the host delivers it. */
export interface HostMessage {
  id: string;
  /** Milliseconds since the epoch. */
  insertedAt: number;
  /** From 1. */
  dequeueCount: number;
  bytes: Uint8Array;
}
