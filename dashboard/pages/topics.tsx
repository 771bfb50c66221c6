import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TopicStatus } from "../../shared/model/api.js";
import { act, question } from "../actions.js";
import { manage } from "../api.js";
import { Card, Empty, Heading, Loaded, QueueLink } from "../parts/basics.js";
import { Table, type Column } from "../parts/table.js";
import { useRead } from "../queries.js";
import { BindingForm, listOf, pathOf, type Binding } from "./topics/binding-form.js";

function askToRemove({ topic, queue, patterns, etag }: Binding): void {
  question.set({
    title: "Remove this binding?",
    text: `It will no longer send ${queue} what is published to ${topic}. Jobs already there stay.`,
    quote: listOf(patterns),
    verb: "Remove",
    proceed: () =>
      act({
        doing: `Removing the binding of ${queue} to ${topic}`,
        async run() {
          await manage({
            method: "DELETE",
            path: pathOf(topic, queue),
            headers: { "if-match": etag },
          });
          return "Removed the binding.";
        },
      }),
  });
}

function askToRemoveTopic({ name, bindings, etag }: TopicStatus): void {
  question.set({
    title: `Remove the topic ${name}?`,
    text: "Its bindings go with it, and publishing to it will fail. Jobs already in queues stay.",
    quote: bindings.map(({ queue, patterns }) => `${queue}: ${listOf(patterns)}`).join("\n"),
    verb: "Remove",
    proceed: () =>
      act({
        doing: `Removing the topic ${name}`,
        async run() {
          await manage({ method: "DELETE", path: ["topics", name], headers: { "if-match": etag } });
          return `Removed the topic ${name}.`;
        },
      }),
  });
}

function columnsFor(edit: (binding: Binding) => void): Column<Binding>[] {
  return [
    { title: "Queue", kind: "main", cell: ({ queue }) => <QueueLink name={queue} isMain /> },
    {
      title: "Patterns",
      kind: "text",
      cell: ({ patterns }) => patterns.map((text) => <code class="chip">{text || "(empty)"}</code>),
    },
    {
      title: "Actions",
      kind: "actions",
      cell: (binding, isGone) =>
        binding.inCode ? (
          <span class="muted">Defined in code</span>
        ) : (
          <div class="buttons">
            {binding.retired && <span class="muted">Retired, so it gets nothing</span>}
            <button
              aria-label={`Edit ${binding.queue}`}
              aria-disabled={isGone}
              onClick={() => isGone || edit(binding)}
            >
              Edit
            </button>
            <button
              class="danger"
              aria-label={`Remove ${binding.queue}`}
              aria-disabled={isGone}
              onClick={() => isGone || askToRemove(binding)}
            >
              Remove
            </button>
          </div>
        ),
    },
  ];
}

function Topic({ topic, edit }: { topic: TopicStatus; edit: (binding: Binding) => void }): VNode {
  const { name, inCode, bindings } = topic;
  const tools = !inCode && (
    <button
      class="danger"
      aria-label={`Remove topic ${name}`}
      onClick={() => askToRemoveTopic(topic)}
    >
      Remove topic
    </button>
  );
  return (
    <Card title={name} tools={tools}>
      <Table
        label={`Bindings of ${name}`}
        columns={columnsFor(edit)}
        rows={bindings.map((binding) => ({ ...binding, topic: name }))}
        keyOf={({ queue, inCode }) => `${queue} ${inCode}`}
        empty={
          <Empty title="No bindings">Add one, or messages to this topic reach no queue.</Empty>
        }
      />
    </Card>
  );
}

export function Topics(): VNode {
  const query = useRead<{ topics: TopicStatus[] }>(["topics"]);
  const [editing, setEditing] = useState<Binding | "new" | undefined>(undefined);
  return (
    <>
      <Heading
        title="Topics"
        about="A topic copies each message to every queue whose pattern matches its routing key."
      >
        {query.data && (
          <button class="primary" onClick={() => setEditing("new")}>
            Add binding
          </button>
        )}
      </Heading>
      <Loaded query={query}>
        {({ topics }) => (
          <>
            {topics.length === 0 && (
              <div class="card">
                <Empty title="No topics">Add a binding, and its topic is created with it.</Empty>
              </div>
            )}
            {topics.map((topic) => (
              <Topic key={topic.name} topic={topic} edit={setEditing} />
            ))}
            {editing && (
              <BindingForm
                binding={editing === "new" ? undefined : editing}
                close={() => setEditing(undefined)}
              />
            )}
          </>
        )}
      </Loaded>
    </>
  );
}
