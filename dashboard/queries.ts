/** Reading and polling. Each poll costs storage requests, so none runs while the tab is hidden. */
import { QueryClient, useQuery } from "@tanstack/preact-query";
import type { UseQueryOptions, UseQueryResult } from "@tanstack/preact-query";
import { useSyncExternalStore } from "preact/compat";
import { isTransient } from "../shared/client/error.js";
import type { ApiRequest } from "../shared/client/transport.js";
import { manage } from "./api.js";

export const CALM_MS = 30_000;
/** For a short while after an action, its effects are followed closely. */
const EAGER_MS = 3000;
const EAGER_FOR_MS = 15_000;

let actedAt = -Infinity;

export function pollInterval(): number {
  return performance.now() - actedAt < EAGER_FOR_MS ? EAGER_MS : CALM_MS;
}

export const queryClient = new QueryClient({
  defaultOptions: {
    queries: {
      refetchInterval: pollInterval,
      staleTime: 5000,
      retry: (failures, error) => failures < 1 && isTransient(error),
      // An app on this machine answers while the browser believes that it is offline.
      networkMode: "always",
    },
  },
});

type Query = ApiRequest["query"];
type Options<T> = Omit<UseQueryOptions<T>, "queryKey" | "queryFn">;

export function reading<T>(path: string[], query?: Query): UseQueryOptions<T> {
  return { queryKey: [...path, query], queryFn: () => manage<T>({ method: "GET", path, query }) };
}

export function useRead<T>(path: string[], query?: Query, options?: Options<T>): UseQueryResult<T> {
  return useQuery({ ...reading<T>(path, query), ...options });
}

/** Reads past the cache, and updates the views that show the same. */
export function readNow<T>(path: string[]): Promise<T> {
  return queryClient.fetchQuery({ ...reading<T>(path), staleTime: 0 });
}

const cache = queryClient.getQueryCache();
const watchCache = (listener: () => void): (() => void) => cache.subscribe(listener);

/** Why something on the screen could not be read again, if that is so. */
export function useRefreshFailure(): Error | undefined {
  return useSyncExternalStore(watchCache, () =>
    cache
      .findAll({ type: "active" })
      .map(({ state }) => state.data !== undefined && state.error)
      .find(isTransient),
  );
}

/** Reads again what is on the screen. */
export function refresh(): Promise<void> {
  return queryClient.invalidateQueries();
}

export function refreshAfterAction(): Promise<void> {
  actedAt = performance.now();
  return refresh();
}
