/**
 * With `enableHttpStream` the host sends each request in two halves: an invocation to the worker,
 * and the request itself to a server of `@azure/functions`. An id in a header pairs them.
 *
 * The host sends the invocation even if it cannot forward the request: for a header beyond ASCII,
 * say, or under a caller's own id. The library would wait for it until `functionTimeout`, when the
 * host restarts the worker and so kills every running job.
 */
import { subscribe } from "node:diagnostics_channel";
import type { IncomingMessage, ServerResponse } from "node:http";

export const ID_HEADER = "x-ms-invocation-id";

/**
 * The host forwards the headers first, however slow the body is. The wait for them is counted in
 * ticks, so that a worker which has stalled does not give up before it reads what has come.
 */
const TICKS = 30;
const TICK_MS = 100;

export interface Forwarded {
  request: IncomingMessage;
  response: ServerResponse;
}

/** Watches the library's server on this port, and returns what finds an invocation's request. */
export function watchForwarded(port: number): (id: string) => Promise<Forwarded> {
  /** With the time at which each came. */
  const unpaired = new Map<Forwarded, number>();
  const waiting = new Map<unknown, () => void>();

  subscribe("http.server.request.start", (message) => {
    const forwarded = message as Forwarded;
    if (forwarded.request.socket.localPort !== port) return;
    unpaired.set(forwarded, performance.now());
    waiting.get(forwarded.request.headers[ID_HEADER])?.();
  });

  return async (id) => {
    for (let tick = 0; tick < TICKS; tick++) {
      for (const forwarded of unpaired.keys()) {
        if (forwarded.request.headers[ID_HEADER] !== id) continue;
        unpaired.delete(forwarded);
        return forwarded;
      }
      await new Promise<void>((wake) => {
        waiting.set(id, wake);
        setTimeout(wake, TICK_MS);
      });
      waiting.delete(id);
    }
    // If it came under a caller's own id, the host answers nothing until that request has a reply.
    for (const [forwarded, cameAt] of unpaired) {
      if (performance.now() - cameAt < 1000) continue;
      unpaired.delete(forwarded);
      endReply(forwarded, 500);
    }
    throw new Error(
      "The host did not forward the request. With HTTP streams on, headers must be printable " +
        `ASCII, 16 KiB in all, and may not include ${ID_HEADER}.`,
    );
  };
}

/** Ends a reply that the library has left open. */
export function endReply({ response }: Forwarded, status: number): void {
  if (response.writableEnded) return;
  if (response.headersSent) return void response.destroy();
  response.removeHeader("content-length");
  response.statusCode = status;
  response.end();
}
