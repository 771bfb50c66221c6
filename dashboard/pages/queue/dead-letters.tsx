import type { VNode } from "preact";
import { signsOf, wayOn } from "../../../shared/client/operator-words.js";
import { mayBeUndone, UNDO_EFFECTS } from "../../../shared/client/undo-words.js";
import type { ErrorGroup, ErrorGroups, JobPage, QueueStatus } from "../../../shared/model/api.js";
import { countOf, number, plural, shortId, STUCK_NAMES } from "../../format.js";
import { askToGoOn, WAY_NAMES } from "../../job-actions.js";
import { Ago, Card, Empty, Loaded } from "../../parts/basics.js";
import { Remedies } from "../../parts/remedies.js";
import { SearchBox } from "../../parts/search-box.js";
import { Table, type Column } from "../../parts/table.js";
import { ASIDE, useRead } from "../../queries.js";
import { jobLink, useParam } from "../../router.js";

const SHOWN_CAUSES = 8;

interface CauseProps {
  queue: string;
  group: ErrorGroup;
  asOf: string | undefined;
  disabled: boolean;
}

/**
 * Offers the way on for a cause that needs one, or says what a redrive does after undos. A cause
 * has no reason, so its latest job is read.
 */
function WayOnOfCause({ queue, group, asOf, disabled }: CauseProps): VNode | null {
  const { count, ids } = group;
  const latest = useRead<JobPage>(
    ["queues", queue, "jobs"],
    { find: ids[0], limit: 1 },
    {
      staleTime: Infinity,
      placeholderData: (earlier) => earlier,
      refetchInterval: false,
      meta: ASIDE,
    },
  ).data?.jobs[0];
  const way = latest && wayOn(latest);
  if (!way) return latest && mayBeUndone(latest) ? <small>{UNDO_EFFECTS.redrive}</small> : null;
  const ask = (): void =>
    askToGoOn(queue, { group, diedBefore: asOf }, plural(count, "dead letter"), way);
  return (
    <div class="buttons">
      <small>{STUCK_NAMES[way]}.</small>
      <button aria-disabled={disabled} onClick={() => disabled || ask()}>
        {WAY_NAMES[way]}
      </button>
    </div>
  );
}

export function DeadLetters({ queue: status }: { queue: QueueStatus }): VNode {
  const queue = status.name;
  const search = useParam("search") || undefined;
  const query = useRead<ErrorGroups>(["queues", queue, "errors"], { search });
  const retired = status.kind === "retired";
  const columns: Column<ErrorGroup>[] = [
    {
      title: "Cause",
      kind: "main",
      cell: (group, isGone) => (
        <>
          <p class="message">{group.error || "(no message)"}</p>
          {signsOf(group) && <small class="message">{signsOf(group)}</small>}
          {group.total && (
            <small>
              Only those that match the search, of {number(group.total)} with this cause.
            </small>
          )}
          {group.example !== group.error && (
            <small class="message clipped">Such as: {group.example}</small>
          )}
          <small class="samples">
            Latest:{" "}
            {group.ids.slice(0, 3).map((id) => (
              <a href={jobLink({ queue, id })}>{shortId(id)}</a>
            ))}
          </small>
          {!retired && (
            <WayOnOfCause queue={queue} group={group} asOf={query.data?.asOf} disabled={isGone} />
          )}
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
      cell: (group, isGone) => (
        <Remedies
          queue={queue}
          retired={retired}
          selection={{ group, diedBefore: query.data?.asOf }}
          what={`${plural(group.count, "dead letter")} with this cause`}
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
              keyOf={({ cause }) => cause}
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
