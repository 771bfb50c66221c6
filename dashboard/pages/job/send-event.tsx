import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import type { EventReply, JobStatus } from "../../../shared/model/api.js";
import { whyNotAwaited } from "../../../shared/client/operator-words.js";
import { textBody } from "../../../shared/client/transport.js";
import { manage } from "../../api.js";
import { shortId } from "../../format.js";
import { Field, Form, type Submitted } from "../../parts/form.js";
import { Dialog } from "../../parts/dialog.js";

export function SendEvent({ job, close }: { job: JobStatus; close: () => void }): VNode {
  // Kept from when the form opened, so that it never turns to a later wait unnoticed.
  const [awaited] = useState(job.waits?.find(({ type }) => type === "event")?.name ?? "");
  const warnedOf = useRef("");
  async function submit(field: (name: string) => string): Promise<Submitted> {
    const name = field("name").trim();
    const doubt = whyNotAwaited(job, name);
    if (doubt && warnedOf.current !== name) {
      warnedOf.current = name;
      throw new Error(`Not sent. ${doubt} Send again to store it for a later wait.`);
    }
    const data = field("data").trim();
    const { duplicate } = await manage<EventReply>({
      method: "POST",
      path: ["queues", job.queue, "jobs", job.id, "events", name],
      query: { key: field("key").trim() || undefined },
      body: data ? textBody(data) : undefined,
    });
    const said = doubt ? "Stored the event for a later wait." : "Sent the event.";
    return { said: duplicate ? "The job already had this event." : said, next: close };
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
