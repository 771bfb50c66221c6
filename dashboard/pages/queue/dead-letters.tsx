import type { VNode } from "preact";
import type { ErrorGroup, ErrorGroups, QueueStatus } from "../../../shared/model/api.js";
import { askToDiscard, changeJobs, redriveChild, type Selection } from "../../actions.js";
import { countOf, number, plural } from "../../format.js";
import { Ago, Card, Loaded } from "../../parts/basics.js";
import { Table, type Column } from "../../parts/table.js";
import { useRead } from "../../queries.js";
import { jobLink } from "../../router.js";

interface RemediesProps {
  queue: string;
  /** A retired queue runs nothing, so it has no redrive. */
  retired: boolean;
  selection: Selection;
  /** Names the selection, such as "3 dead letters". */
  what: string;
  /** The id of the one job selected, if it has a parent. */
  childId?: string;
  afterDiscard?: () => void;
}

/** Redriving destroys nothing, so it takes one click. Discarding asks first. */
export function Remedies({
  queue,
  retired,
  selection,
  what,
  childId,
  afterDiscard,
}: RemediesProps): VNode {
  const all = "all" in selection ? " all" : "";
  return (
    <div class="buttons">
      {!retired && (
        <button
          aria-label={`Redrive ${what}`}
          onClick={() =>
            void (childId
              ? redriveChild(queue, childId, selection)
              : changeJobs("redrive", queue, selection))
          }
        >
          Redrive{all}
        </button>
      )}
      <button
        class="danger"
        aria-label={`Discard ${what}`}
        onClick={() => askToDiscard(queue, selection, what, afterDiscard)}
      >
        Discard{all}
      </button>
    </div>
  );
}

export function DeadLetters({ queue: status }: { queue: QueueStatus }): VNode {
  const queue = status.name;
  const query = useRead<ErrorGroups>(["queues", queue, "errors"]);
  const retired = status.kind === "retired";
  const capped = status.lowerBounds.includes("dead");
  const columns: Column<ErrorGroup>[] = [
    {
      title: "Last error",
      kind: "main",
      cell: ({ error, ids }) => (
        <>
          <p class="message">{error || "(no message)"}</p>
          <small class="samples">
            Latest:{" "}
            {ids.slice(0, 3).map((id) => (
              <a href={jobLink({ queue, id })}>{id.slice(0, 8)}</a>
            ))}
          </small>
        </>
      ),
    },
    {
      title: "Jobs",
      kind: "number",
      cell: ({ count }) => (
        <b>
          {number(count)}
          {capped && "+"}
        </b>
      ),
    },
    { title: "Last seen", kind: "number", cell: ({ lastAt }) => <Ago time={lastAt} /> },
    {
      title: "Actions",
      kind: "actions",
      cell: ({ error, count }) => (
        <Remedies
          queue={queue}
          retired={retired}
          selection={{ error, diedBefore: query.data?.asOf }}
          what={`${capped ? "at least " : ""}${plural(count, "dead letter")} with this error`}
        />
      ),
    },
  ];
  const everything = `all dead letters (${countOf("dead", status)})`;
  return (
    <Card
      title="Dead letters by error"
      tools={
        <Remedies
          queue={queue}
          retired={retired}
          selection={{ all: true, diedBefore: status.asOf }}
          what={everything}
        />
      }
    >
      <Loaded query={query}>
        {({ groups, partial }) => (
          <>
            <Table label="Errors" columns={columns} rows={groups} keyOf={({ error }) => error} />
            {partial && (
              <p class="note">
                These are the largest groups among the latest dead letters. An action on a group
                reaches every dead letter with its error.
              </p>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}
