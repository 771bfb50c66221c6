import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TopicStatus } from "../../shared/model/api.js";
import { act, question } from "../actions.js";
import { hasCode, manage } from "../api.js";
import { Card, Empty, Heading, Loaded } from "../parts/basics.js";
import { Field, Form } from "../parts/form.js";
import { Dialog } from "../parts/overlays.js";
import { Table, type Column } from "../parts/table.js";
import { readNow, useRead } from "../queries.js";
import { link } from "../router.js";

type Binding = TopicStatus["bindings"][number] & { topic: string };

const pathOf = (topic: string, queue: string): string[] => ["topics", topic, "bindings", queue];

const listOf = (patterns: string[]): string => patterns.map((text) => `"${text}"`).join(", ");

function askToRemove({ topic, queue, patterns, etag }: Binding): void {
  question.set({
    title: "Remove this binding?",
    text: `It will no longer send ${queue} what is published to ${topic}. Jobs already there stay.`,
    quote: listOf(patterns),
    verb: "Remove",
    proceed: () =>
      act(async () => {
        await manage({
          method: "DELETE",
          path: pathOf(topic, queue),
          headers: { "if-match": etag },
        });
        return "Removed the binding.";
      }),
  });
}

function columnsFor(edit: (binding: Binding) => void): Column<Binding>[] {
  return [
    {
      title: "Queue",
      kind: "main",
      cell: ({ queue }) => (
        <a class="name" href={link("queues", queue)}>
          {queue}
        </a>
      ),
    },
    {
      title: "Patterns",
      kind: "text",
      cell: ({ patterns }) => patterns.map((text) => <code class="chip">{text || "(empty)"}</code>),
    },
    {
      title: "Actions",
      kind: "actions",
      cell: (binding) =>
        binding.inCode ? (
          <span class="muted">Defined in code</span>
        ) : (
          <div class="buttons">
            {binding.retired && <span class="muted">Retired, so it gets nothing</span>}
            <button aria-label={`Edit ${binding.queue}`} onClick={() => edit(binding)}>
              Edit
            </button>
            <button
              class="danger"
              aria-label={`Remove ${binding.queue}`}
              onClick={() => askToRemove(binding)}
            >
              Remove
            </button>
          </div>
        ),
    },
  ];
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
            {topics.map(({ name, bindings }) => (
              <Card key={name} title={name}>
                {bindings.length > 0 ? (
                  <Table
                    label={`Bindings of ${name}`}
                    columns={columnsFor(setEditing)}
                    rows={bindings.map((binding) => ({ ...binding, topic: name }))}
                    keyOf={({ queue, inCode }) => `${queue} ${inCode}`}
                  />
                ) : (
                  <Empty title="No bindings">
                    Add one, or messages to this topic reach no queue.
                  </Empty>
                )}
              </Card>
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

interface BindingFormProps {
  binding?: Binding;
  close: () => void;
}

function BindingForm({ binding, close }: BindingFormProps): VNode {
  // The stored binding that the operator has seen, which is the only one that a save may replace.
  const [seen, setSeen] = useState<TopicStatus["bindings"][number] | undefined>(binding);

  async function explainConflict(topic: string, queue: string): Promise<string> {
    const { topics } = await readNow<{ topics: TopicStatus[] }>(["topics"]);
    if (!binding) return `${queue} is already bound to ${topic}. Edit that binding instead.`;
    const now = topics
      .find(({ name }) => name === topic)
      ?.bindings.find((other) => other.queue === queue && !other.inCode);
    setSeen(now);
    return now
      ? `Not saved: the patterns changed while you were editing, to ${listOf(now.patterns)}. Save again to replace them.`
      : "Not saved: the binding was removed while you were editing. Save again to add it back.";
  }

  async function submit(field: (name: string) => string): Promise<() => void> {
    const [topic, queue] = [field("topic").trim(), field("queue").trim()];
    const patterns = field("patterns")
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
    // The pattern for an empty routing key cannot be typed, so an edit keeps it.
    if (seen?.patterns.includes("")) patterns.push("");
    try {
      await manage({
        method: "PUT",
        path: pathOf(topic, queue),
        headers: seen ? { "if-match": seen.etag } : { "if-none-match": "*" },
        json: { patterns },
      });
    } catch (cause) {
      if (!hasCode(cause, "edit_conflict")) throw cause;
      throw new Error(await explainConflict(topic, queue), { cause });
    }
    void act(async () => "Saved the binding.");
    return close;
  }
  const name = {
    required: true,
    readOnly: Boolean(binding),
    autocomplete: "off",
    autocapitalize: "off",
  } as const;
  return (
    <Dialog title={binding ? "Edit binding" : "Add binding"} close={close}>
      <Form verb="Save" submit={submit} cancel={close}>
        <div class="fields">
          <Field label="Topic">
            {(control) => (
              <input {...control} {...name} name="topic" defaultValue={binding?.topic} />
            )}
          </Field>
          <Field label="Queue">
            {(control) => (
              <input {...control} {...name} name="queue" defaultValue={binding?.queue} />
            )}
          </Field>
        </div>
        <Field
          label="Patterns"
          hint="One per line. Dots separate words; * matches one word, and # any number."
        >
          {(control) => (
            <textarea
              {...control}
              name="patterns"
              rows={4}
              spellcheck={false}
              defaultValue={binding?.patterns.join("\n") ?? "#"}
              required
            />
          )}
        </Field>
      </Form>
    </Dialog>
  );
}
