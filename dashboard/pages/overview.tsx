import type { VNode } from "preact";
import type { AppActivity, QueueStatus } from "../../shared/model/api.js";
import { ActivityCard, useActivity } from "../parts/activity.js";
import { Empty, Heading, Loaded } from "../parts/basics.js";
import { CALM_MS, useRead } from "../queries.js";
import { Attention, byUrgency, type QueueRow } from "./overview/attention.js";
import { QueueTable } from "./overview/queue-table.js";
import { Tiles } from "./overview/tiles.js";

/** Each busy queue costs about twenty reads, so the overview never polls eagerly. */
const SPARING = { refetchInterval: CALM_MS, staleTime: 10_000 };

export function Overview(): VNode {
  const query = useRead<{ queues: QueueStatus[] }>(["queues"], undefined, SPARING);
  const activity = useActivity<AppActivity>();
  const outcomes = new Map(activity.data?.queues.map((own) => [own.name, own]));
  return (
    <>
      <Heading title="Queues" />
      <Loaded query={query}>
        {({ queues }) => {
          const rows = queues
            .map((queue): QueueRow => ({ ...queue, outcomes: outcomes.get(queue.name) }))
            .sort(byUrgency);
          return rows.length > 0 ? (
            <>
              <Attention queues={rows} />
              <Tiles queues={rows} />
              <ActivityCard query={activity} />
              <QueueTable queues={rows} />
            </>
          ) : (
            <div class="card">
              <Empty title="No queues yet">
                Define one with <code>defineQueue</code> and pass it to <code>register</code>, or
                declare a pull or webhook queue with <code>PUT /manage/queues/NAME</code>.
              </Empty>
            </div>
          );
        }}
      </Loaded>
    </>
  );
}
