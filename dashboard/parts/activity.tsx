import { keepPreviousData } from "@tanstack/preact-query";
import type { VNode } from "preact";
import type { Activity } from "../../shared/model/api.js";
import { localZone, per } from "../format.js";
import { ASIDE, useRead, type Read } from "../queries.js";
import { setParams, useParam } from "../router.js";
import { Card, Loaded } from "./basics.js";
import { Chart, type Series } from "./chart.js";

const RANGES = { hour: "Last hour", day: "Last day" };
type Range = keyof typeof RANGES;

/** The whole app's plot costs a read for each queue, and gains only one bar a minute. */
const APP_MS = 60_000;

function useRange(): Range {
  return useParam("range") === "day" ? "day" : "hour";
}

export function useRangeName(): string {
  return RANGES[useRange()].toLowerCase();
}

/** The figures of one queue, or of the whole app, over the chosen range. */
export function useActivity<T extends Activity>(queue?: string): Read<T> {
  return useRead<T>(
    queue ? ["queues", queue, "activity"] : ["activity"],
    { range: useRange() },
    {
      placeholderData: keepPreviousData,
      ...(!queue && { refetchInterval: APP_MS, staleTime: APP_MS, meta: ASIDE }),
    },
  );
}

/** Throughput and failures. */
export function ActivityCard({ query }: { query: Read<Activity> }): VNode {
  const chosen = useRange();
  const tools = (
    <>
      <span class="muted">Times in {localZone()}</span>
      <div class="segments" role="group" aria-label="Range">
        {(Object.keys(RANGES) as Range[]).map((range) => (
          <button aria-pressed={range === chosen} onClick={() => setParams({ range })}>
            {RANGES[range]}
          </button>
        ))}
      </div>
    </>
  );
  return (
    <Card title="Activity" tools={tools}>
      <div class="charts">
        <Loaded query={query}>
          {({ points, stepSeconds }) => {
            const shared = {
              times: points.map(({ at }) => Date.parse(at)),
              step: per(stepSeconds),
            };
            const of = (tone: "done" | "failed" | "dead"): Series => ({
              tone,
              values: points.map((point) => point[tone]),
            });
            return (
              <>
                <Chart title="Throughput" series={[of("done")]} {...shared} />
                <Chart title="Failures" series={[of("failed"), of("dead")]} {...shared} />
              </>
            );
          }}
        </Loaded>
      </div>
    </Card>
  );
}
