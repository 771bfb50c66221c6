import Heap from "tinyqueue";
import { checkReceive, checkSend } from "../limits.js";
import type { Message, MessageQueue } from "../store.js";

export interface StoredMessage extends Message {
  /** Milliseconds since the epoch. */
  visibleAt: number;
}

export interface MemoryQueue extends MessageQueue {
  /** Every message, hidden ones too, in the order sent. They must not be changed. */
  messages(): StoredMessage[];
  /** The earliest `visibleAt`, which may have passed. */
  nextVisibleAt(): number | undefined;
  /**
   * Shows a received message again at `visibleAt`, as the host does to renew or release it. The
   * receipt stays good. Says false, changing nothing, if it was superseded or the message is gone.
   */
  setVisibleAt(message: Message, visibleAt: number): boolean;
}

export function createMemoryQueue(
  now: () => number,
  nextId: () => string,
  onSend: (message: StoredMessage) => void,
): MemoryQueue {
  const messages = new Map<string, StoredMessage>();
  /** Also holds versions since replaced or deleted, which `earliest` drops as it meets them. */
  const byTime = new Heap<StoredMessage>(
    [],
    (a, b) => a.visibleAt - b.visibleAt || (a.id < b.id ? -1 : 1),
  );

  function keep(message: StoredMessage): StoredMessage {
    messages.set(message.id, message);
    byTime.push(message);
    return message;
  }

  function earliest(): StoredMessage | undefined {
    for (let top = byTime.peek(); top; top = byTime.peek()) {
      if (messages.get(top.id) === top) return top;
      byTime.pop();
    }
    return undefined;
  }

  function held({ id, receipt }: Message): StoredMessage | undefined {
    const stored = messages.get(id);
    return stored?.receipt === receipt ? stored : undefined;
  }

  return {
    async send(text, delaySeconds = 0) {
      checkSend(text, delaySeconds);
      const id = nextId();
      const insertedAt = now();
      const visibleAt = insertedAt + delaySeconds * 1000;
      onSend(keep({ id, receipt: `${id}/0`, text, insertedAt, dequeueCount: 0, visibleAt }));
    },
    async receive(max, hideSeconds) {
      checkReceive(max, hideSeconds);
      const time = now();
      const received: Message[] = [];
      while (received.length < max) {
        const next = earliest();
        if (!next || next.visibleAt > time) break;
        const { id, text, insertedAt } = next;
        const dequeueCount = next.dequeueCount + 1;
        const message = { id, receipt: `${id}/${dequeueCount}`, text, insertedAt, dequeueCount };
        keep({ ...message, visibleAt: time + hideSeconds * 1000 });
        received.push(message);
      }
      return received;
    },
    async delete(message) {
      if (held(message)) messages.delete(message.id);
    },
    count: async () => messages.size,
    messages: () => [...messages.values()],
    nextVisibleAt: () => earliest()?.visibleAt,
    setVisibleAt(message, visibleAt) {
      const stored = held(message);
      if (stored) keep({ ...stored, visibleAt });
      return stored !== undefined;
    },
  };
}
