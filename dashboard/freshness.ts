/** When the figures on the screen were read, and whether they can still be trusted. */
import { useQuery } from "@tanstack/preact-query";
import { useSyncExternalStore } from "preact/compat";
import { useEffect } from "preact/hooks";
import { isOutage } from "../shared/client/error.js";
import { checkHealth } from "./api.js";
import { ASIDE, lateReads, queryClient, refresh } from "./queries.js";

/**
 * Figures are too costly to read every few seconds, so the app's health is checked in between.
 * The pause and the timeout add up to less than ten seconds.
 */
const CHECK_MS = 5000;
const CHECK_TIMEOUT_SECONDS = 4;
export const HEALTH_KEY = ["health"];

const cache = queryClient.getQueryCache();
const watchCache = (listener: () => void): (() => void) => cache.subscribe(listener);

/** Keeps checking, and reads the view again when the app is back. */
export function useHealthCheck(): void {
  const { isError } = useQuery({
    queryKey: HEALTH_KEY,
    queryFn: () => checkHealth(CHECK_TIMEOUT_SECONDS),
    refetchInterval: CHECK_MS,
    retry: false,
    meta: ASIDE,
  });
  useEffect(() => (isError ? () => void refresh() : undefined), [isError]);
}

/** When the app last passed a check. */
export function useHealthyAt(): number {
  return useSyncExternalStore(watchCache, () => {
    const state = queryClient.getQueryState(HEALTH_KEY);
    return state?.status === "success" ? state.dataUpdatedAt : 0;
  });
}

/** The time of the oldest figures on the screen. */
export function useReadAt(): number | undefined {
  return useSyncExternalStore(watchCache, () => {
    const shown = cache.findAll({ type: "active" }).filter(({ meta }) => meta !== ASIDE);
    const times = shown.map(({ state }) => state.dataUpdatedAt).filter(Boolean);
    return times.length > 0 ? Math.min(...times) : undefined;
  });
}

/** Why the figures are stale, if they are. */
export function useStaleness(): string | undefined {
  const isLate = lateReads.use() > 0;
  const failure = useSyncExternalStore(watchCache, () =>
    cache
      .findAll({ type: "active" })
      .map(({ state, queryKey }) => (state.data ?? queryKey[0] === HEALTH_KEY[0]) && state.error)
      .find(isOutage),
  );
  return failure?.message ?? (isLate ? "The app is slow to answer." : undefined);
}
