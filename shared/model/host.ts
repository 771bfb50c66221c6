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
  bytes: Uint8Array;
}
