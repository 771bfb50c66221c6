import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { EventReply, JobStatus } from "../../../shared/model/api.js";
import { textBody } from "../../../shared/client/transport.js";
import { manage } from "../../api.js";
import { shortId } from "../../format.js";
import { Field, Form, type Submitted } from "../../parts/form.js";
import { Dialog } from "../../parts/dialog.js";

export function SendEvent({ job, close }: { job: JobStatus; close: () => void }): VNode {
  // Kept from when the form opened, so that it never turns to a later wait unnoticed.
  const [awaited] = useState(job.waitingFor?.type === "event" ? job.waitingFor.name : "");
  async function submit(field: (name: string) => string): Promise<Submitted> {
    const data = field("data").trim();
    const { duplicate } = await manage<EventReply>({
      method: "POST",
      path: ["queues", job.queue, "jobs", job.id, "events", field("name").trim()],
      query: { key: field("key").trim() || undefined },
      body: data ? textBody(data) : undefined,
    });
    return { said: duplicate ? "The job already had this event." : "Sent the event.", next: close };
  }
  return (
    <Dialog title="Send this job an event" close={close}>
      <Form
        verb="Send"
        doing={`Sending an event to job ${shortId(job.id)} in ${job.queue}`}
        submit={submit}
        cancel={close}
      >
        <Field label="Name" hint="An event cannot be taken back.">
          {(control) => (
            <input {...control} name="name" defaultValue={awaited} autocomplete="off" required />
          )}
        </Field>
        <Field label="Data (optional)" hint="JSON.">
          {(control) => <textarea {...control} name="data" rows={6} spellcheck={false} />}
        </Field>
        <Field
          label="Key (optional)"
          hint="With a key of its own, an event is kept beside others of its name."
        >
          {(control) => <input {...control} name="key" autocomplete="off" />}
        </Field>
      </Form>
    </Dialog>
  );
}
