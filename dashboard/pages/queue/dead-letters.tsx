import type { VNode } from "preact";
import type { ErrorGroup, ErrorGroups, QueueStatus } from "../../../shared/model/api.js";
import { countOf, number, plural, shortId } from "../../format.js";
import { Ago, Card, Empty, Loaded } from "../../parts/basics.js";
import { Remedies } from "../../parts/remedies.js";
import { SearchBox } from "../../parts/search-box.js";
import { Table, type Column } from "../../parts/table.js";
import { useRead } from "../../queries.js";
import { jobLink, useParam } from "../../router.js";

const SHOWN_CAUSES = 8;

export function DeadLetters({ queue: status }: { queue: QueueStatus }): VNode {
  const queue = status.name;
  const search = useParam("search") || undefined;
  const query = useRead<ErrorGroups>(["queues", queue, "errors"], { search });
  const retired = status.kind === "retired";
  const columns: Column<ErrorGroup>[] = [
    {
      title: "Cause",
      kind: "main",
      cell: ({ error, example, ids }) => (
        <>
          <p class="message">{error || "(no message)"}</p>
          {example !== error && <small class="message clipped">Such as: {example}</small>}
          <small class="samples">
            Latest:{" "}
            {ids.slice(0, 3).map((id) => (
              <a href={jobLink({ queue, id })}>{shortId(id)}</a>
            ))}
          </small>
        </>
      ),
    },
    {
      title: "Jobs",
      kind: "number",
      cell: ({ count }, isGone) => <b>{isGone ? 0 : number(count)}</b>,
    },
    { title: "Last seen", kind: "number", cell: ({ lastAt }) => <Ago time={lastAt} /> },
    {
      title: "Actions",
      kind: "actions",
      cell: ({ error, count }, isGone) => (
        <Remedies
          queue={queue}
          retired={retired}
          selection={{ error, diedBefore: query.data?.asOf }}
          what={`${plural(count, "dead letter")} with this cause`}
          disabled={isGone}
        />
      ),
    },
  ];
  const everything = `all dead letters (${countOf("dead", status)})`;
  return (
    <Card
      title="Dead letters by cause"
      tools={
        <>
          <SearchBox label="Search errors" />
          <Remedies
            queue={queue}
            retired={retired}
            selection={{ all: true, diedBefore: status.asOf }}
            what={everything}
            // During a search, "all" could be taken for all that it found.
            disabled={status.counts.dead === 0 || search !== undefined}
          />
        </>
      }
    >
      <Loaded query={query}>
        {({ groups, partial }) => (
          <>
            <Table
              label="Errors"
              columns={columns}
              rows={groups}
              keyOf={({ error }) => error}
              most={SHOWN_CAUSES}
              empty={
                <Empty title={search ? "No recent error holds this text" : "No causes are left"} />
              }
            />
            {partial && (
              <p class="note">These are only the largest causes. Search to find others.</p>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}
