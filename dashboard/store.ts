import { useSyncExternalStore } from "preact/compat";

/** A value that lives outside any component, and redraws those that `use` it. */
export interface Store<T> {
  get: () => T;
  set: (value: T) => void;
  use: () => T;
}

export function createStore<T>(value: T): Store<T> {
  const listeners = new Set<() => void>();
  const get = (): T => value;
  const subscribe = (listener: () => void): (() => void) => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  };
  return {
    get,
    set(next) {
      value = next;
      for (const listener of listeners) listener();
    },
    use: () => useSyncExternalStore(subscribe, get),
  };
}

/** Redraws what depends on the time. */
export const ticks = createStore(0);
export const tick = (): void => ticks.set(ticks.get() + 1);
setInterval(tick, 5000);
