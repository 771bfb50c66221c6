import type { SchedulePage } from "../../../shared/model/api.js";
import { plural } from "../../format.js";
import { ASIDE, useRead } from "../../queries.js";

/** Each schedule costs a read for each of its last runs, so the overview seldom reads them. */
const SELDOM = { refetchInterval: 300_000, staleTime: 60_000, meta: ASIDE };

/** What is wrong with the first page of schedules, which has all those in code. */
export function useScheduleTroubles(): string[] {
  const schedules = useRead<SchedulePage>(["schedules"], undefined, SELDOM).data?.schedules ?? [];
  // An operator who has paused one knows of it.
  const active = schedules.filter(({ paused }) => !paused);
  const counts = {
    failing: active.filter(({ failing, retired }) => failing && !retired).length,
    stopped: active.filter(({ retired }) => retired).length,
  };
  return Object.entries(counts).flatMap(([word, count]) =>
    count > 0 ? plural(count, `${word} schedule`) : [],
  );
}
