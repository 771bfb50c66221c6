import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TopicStatus } from "../../../shared/model/api.js";
import { hasCode, manage } from "../../api.js";
import { Dialog } from "../../parts/dialog.js";
import { Field, Form, type Submitted } from "../../parts/form.js";
import { readNow } from "../../queries.js";

export type Binding = TopicStatus["bindings"][number] & { topic: string };

export const pathOf = (topic: string, queue: string): string[] => [
  "topics",
  topic,
  "bindings",
  queue,
];

export const listOf = (patterns: string[]): string =>
  patterns.map((text) => `"${text}"`).join(", ");

/** Lines, commas and spaces separate patterns. A stored one is kept whole. */
function patternsIn(text: string, stored: string[] = []): string[] {
  const typed = text
    .split("\n")
    .flatMap((line) => (stored.includes(line) ? line : line.split(/[,\s]/)))
    .filter(Boolean);
  // The pattern for an empty routing key cannot be typed, so an edit keeps it.
  return stored.includes("") ? [...typed, ""] : typed;
}

interface BindingFormProps {
  binding?: Binding;
  close: () => void;
}

export function BindingForm({ binding, close }: BindingFormProps): VNode {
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

  async function submit(field: (name: string) => string): Promise<Submitted> {
    const [topic, queue] = [field("topic").trim(), field("queue").trim()];
    const patterns = patternsIn(field("patterns"), seen?.patterns);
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
    return { said: "Saved the binding.", next: close };
  }
  const name = {
    required: true,
    readOnly: Boolean(binding),
    autocomplete: "off",
    autocapitalize: "off",
  } as const;
  return (
    <Dialog title={binding ? "Edit binding" : "Add binding"} close={close}>
      <Form
        verb="Save"
        doing={
          binding
            ? `Saving the binding of ${binding.queue} to ${binding.topic}`
            : "Adding the binding"
        }
        submit={submit}
        cancel={close}
      >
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
          hint="Put lines, commas or spaces between them. Dots separate words; * matches one word, and # any number."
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
