import { useQueries, type UseQueryResult } from "@tanstack/preact-query";
import type { VNode } from "preact";
import type { Activity } from "../../shared/model/api.js";
import { per, sum } from "../format.js";
import { reading } from "../queries.js";
import { createStore } from "../store.js";
import { Card, Loaded } from "./basics.js";
import { Chart, type Series } from "./chart.js";

const RANGES = { hour: "Last hour", day: "Last day" };
type Range = keyof typeof RANGES;

const range = createStore<Range>("hour");

export function useRangeName(): string {
  return RANGES[range.use()];
}

/** Each queue's figures over the chosen range. */
export function useActivity(queues: string[]): UseQueryResult<Activity>[] {
  const query = { range: range.use() };
  return useQueries({
    queries: queues.map((name) => reading<Activity>(["queues", name, "activity"], query)),
  });
}

/** Replies made either side of a step's end differ by a point, so they are matched by time. */
function combine([first, ...others]: Activity[]): Activity | undefined {
  const byTime = others.map(({ points }) => new Map(points.map((point) => [point.at, point])));
  const points = first?.points.map((point) => {
    const same = [point, ...byTime.flatMap((other) => other.get(point.at) ?? [])];
    const total = (name: "done" | "failed" | "dead"): number => sum(same.map((p) => p[name]));
    return { at: point.at, done: total("done"), failed: total("failed"), dead: total("dead") };
  });
  return first && points && { ...first, points };
}

/** Throughput and failures, added up over `queries`. */
export function ActivityCard(props: { queries: UseQueryResult<Activity>[]; title: string }): VNode {
  const chosen = range.use();
  const loaded = props.queries.flatMap(({ data }) => data ?? []);
  const query = {
    data: loaded.length === props.queries.length ? combine(loaded) : undefined,
    error: props.queries.find(({ error }) => error)?.error ?? null,
  };
  const tools = (
    <div class="segments" role="group" aria-label="Range">
      {(Object.keys(RANGES) as Range[]).map((name) => (
        <button aria-pressed={name === chosen} onClick={() => range.set(name)}>
          {RANGES[name]}
        </button>
      ))}
    </div>
  );
  return (
    <Card title={props.title} tools={tools}>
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
