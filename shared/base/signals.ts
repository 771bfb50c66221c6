import type { Clock } from "./clock.js";

/** Events within one process. They only shorten waits: what happens is decided in storage. */
export class Signals<Value> {
  readonly #listeners = new Map<string, Set<(value: Value) => void>>();

  constructor(private readonly clock: Clock) {}

  /** Returns a function that removes the listener. */
  on(topic: string, listener: (value: Value) => void): () => void {
    const listeners = this.#listeners.get(topic) ?? new Set();
    this.#listeners.set(topic, listeners.add(listener));
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.#listeners.delete(topic);
    };
  }

  emit(topic: string, value: Value): void {
    this.#listeners.get(topic)?.forEach((listener) => listener(value));
  }

  /** Waits for matching news, for `ms` at most. */
  next(topic: string, ms: number, matches: (value: Value) => boolean = () => true): Promise<void> {
    return new Promise((resolve) => {
      const finish = (): void => {
        unlisten();
        cancel();
        resolve();
      };
      const unlisten = this.on(topic, (value) => void (matches(value) && finish()));
      const cancel = this.clock.after(ms, finish);
    });
  }
}
