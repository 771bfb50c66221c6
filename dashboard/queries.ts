/** Reading and polling. Each poll costs storage requests, so none runs while the tab is hidden. */
import { QueryClient, useQuery } from "@tanstack/preact-query";
import type { UseQueryOptions, UseQueryResult } from "@tanstack/preact-query";
import { isOutage } from "../shared/client/error.js";
import type { ApiRequest } from "../shared/client/transport.js";
import { manage } from "./api.js";
import { createStore } from "./store.js";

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
      retry: (failures, error) => failures < 1 && isOutage(error),
      // An app on this machine answers while the browser believes that it is offline.
      networkMode: "always",
    },
  },
});

type Query = ApiRequest["query"];
type Options<T> = Omit<UseQueryOptions<T>, "queryKey" | "queryFn">;

/** As `meta`, marks a read that is rare on purpose, so that it does not count as the view's age. */
export const ASIDE = {};

/** How many of the view's figures have taken too long to be read again. */
export const lateReads = createStore(0);
const LATE_MS = 8000;

function reading<T>(path: string[], query?: Query): UseQueryOptions<T> {
  return {
    queryKey: [...path, query],
    async queryFn({ queryKey, signal }) {
      let late = 0;
      const timer = setTimeout(() => {
        late = queryClient.getQueryData(queryKey) === undefined ? 0 : 1;
        lateReads.set(lateReads.get() + late);
      }, LATE_MS);
      try {
        return await manage<T>({ method: "GET", path, query, signal });
      } finally {
        clearTimeout(timer);
        lateReads.set(lateReads.get() - late);
      }
    },
  };
}

export interface Read<T> {
  data: T | undefined;
  error: Error | null;
  /** Whether it has been read, or tried, since its view was opened. */
  isFresh: boolean;
  refetch: () => unknown;
}

/** The last data outlasts an outage, but not an answer such as that the job is gone. */
export function usable<T>({
  data,
  error,
  isFetchedAfterMount,
  refetch,
}: UseQueryResult<T>): Read<T> {
  return {
    data: error && !isOutage(error) ? undefined : data,
    error,
    isFresh: isFetchedAfterMount,
    refetch: () => refetch({ cancelRefetch: false }),
  };
}

export function useRead<T>(path: string[], query?: Query, options?: Options<T>): Read<T> {
  return usable(useQuery({ ...reading<T>(path, query), ...options }));
}

/** Reads past the cache, and updates the views that show the same. */
export async function readNow<T>(path: string[]): Promise<T> {
  const data = await manage<T>({ method: "GET", path });
  queryClient.setQueryData(reading(path).queryKey, data);
  return data;
}

/** Reads again what is on the screen. */
export function refresh(): Promise<void> {
  return queryClient.invalidateQueries();
}

/** Also forgets the views that were left, so that Back never shows one as it was before the action. */
export function refreshAfterAction(): Promise<void> {
  actedAt = performance.now();
  queryClient.removeQueries({ predicate: (query) => query.getObserversCount() === 0 });
  return refresh();
}
