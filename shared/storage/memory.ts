import { checkQueueName } from "./limits.js";
import { createMemoryBlobs, type MemoryBlobs } from "./memory/blobs.js";
import { createMemoryQueue, type MemoryQueue, type StoredMessage } from "./memory/queue.js";
import { createMemoryTable, type MemoryTable } from "./memory/table.js";
import { DEFAULT_CONNECTION, type Store } from "./store.js";

export type { RowChange } from "./memory/table.js";

export interface MemoryStoreOptions {
  /** Milliseconds since the epoch. */
  now: () => number;
  /** Numbers in [0, 1). When given, pages are at times short or empty, as Azure's may be. */
  random?: (() => number) | undefined;
}

type SendListener = (queue: string, message: StoredMessage, connection: string) => void;

/** A store that can also be inspected, synchronously, as can its table, blobs and queues. */
export interface MemoryStore extends Store {
  table: MemoryTable;
  blobs: MemoryBlobs;
  queue(name: string, connection?: string): MemoryQueue;
  /** The queues of one connection that have been sent a message. */
  queueNames(connection?: string): string[];
  /** The earliest `visibleAt` in any queue, which may have passed. */
  nextVisibleAt(): number | undefined;
  /** Calls back after each send, and returns a function that stops the calls. */
  onSend(listener: SendListener): () => void;
}

/**
 * A store in memory, for tests, the simulation and browsers. It keeps to every limit of Azure, and
 * each call takes effect before it returns its promise.
 */
export function createMemoryStore({ now, random }: MemoryStoreOptions): MemoryStore {
  const queues = new Map<string, MemoryQueue>();
  const created = new Map<string, Set<string>>();
  const listeners = new Set<SendListener>();
  let sent = 0;
  const nextId = (): string => `00000000-0000-4000-8000-${String(++sent).padStart(12, "0")}`;

  return {
    table: createMemoryTable(random),
    blobs: createMemoryBlobs(now, random),
    queue(name, connection = DEFAULT_CONNECTION) {
      const address = `${connection}/${name}`;
      let queue = queues.get(address);
      if (!queue) {
        checkQueueName(name);
        queue = createMemoryQueue(now, nextId, (message) => {
          created.set(connection, (created.get(connection) ?? new Set<string>()).add(name));
          for (const listener of listeners) listener(name, message, connection);
        });
        queues.set(address, queue);
      }
      return queue;
    },
    queueNames: (connection = DEFAULT_CONNECTION) => [...(created.get(connection) ?? [])],
    nextVisibleAt() {
      const times = [...queues.values()].flatMap((queue) => queue.nextVisibleAt() ?? []);
      return times.length > 0 ? Math.min(...times) : undefined;
    },
    onSend(listener) {
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
  };
}
