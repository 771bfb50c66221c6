import type { VNode } from "preact";
import type { QueueStatus, SubmitReply } from "../../../shared/model/api.js";
import { randomToken, stringifyJson } from "../../../shared/base/bigint-json.js";
import { textBody } from "../../../shared/client/transport.js";
import { manage } from "../../api.js";
import { Field, Form, type Submitted } from "../../parts/form.js";
import { Dialog } from "../../parts/dialog.js";
import { go, jobLink } from "../../router.js";

/** The key made up for each job whose send has not succeeded. It may be stored, so a repeat reuses it. */
const unconfirmed = new Map<string, string>();

export function TestJob({ queue, close }: { queue: QueueStatus; close: () => void }): VNode {
  async function submit(field: (name: string) => string): Promise<Submitted> {
    const content = JSON.stringify([queue.name, field("type"), field("payload")]);
    if (!unconfirmed.has(content)) unconfirmed.set(content, `test-${randomToken()}`);
    const job = await manage<SubmitReply>({
      method: "POST",
      path: ["queues", queue.name, "jobs"],
      query: { key: field("key") || unconfirmed.get(content) },
      body: textBody(field("payload"), field("type")),
    });
    unconfirmed.delete(content);
    const said = job.duplicate ? "This job had already been sent." : "Sent the job.";
    return { said, next: () => go(jobLink(job)) };
  }
  return (
    <Dialog title={`Send a test job to ${queue.name}`} close={close}>
      <Form
        verb="Send"
        doing={`Sending a test job to ${queue.name}`}
        submit={submit}
        cancel={close}
      >
        <Field label="Payload" hint="It runs like any other job, with real effects.">
          {(control) => (
            <textarea
              {...control}
              name="payload"
              rows={12}
              spellcheck={false}
              defaultValue={stringifyJson(queue.example ?? { hello: "world" }, 2)}
              required
            />
          )}
        </Field>
        <div class="fields">
          <Field label="Format">
            {(control) => (
              <select {...control} name="type">
                <option value="application/json">JSON</option>
                <option value="text/plain; charset=utf-8">Text</option>
              </select>
            )}
          </Field>
          <Field label="Key (optional)">
            {(control) => <input {...control} name="key" autocomplete="off" />}
          </Field>
        </div>
      </Form>
    </Dialog>
  );
}
