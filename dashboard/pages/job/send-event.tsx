import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { EventReply, JobStatus } from "../../../shared/model/api.js";
import { textBody } from "../../../shared/client/transport.js";
import { act } from "../../actions.js";
import { manage } from "../../api.js";
import { Field, Form } from "../../parts/form.js";
import { Dialog } from "../../parts/overlays.js";

export function SendEvent({ job, close }: { job: JobStatus; close: () => void }): VNode {
  // Kept from when the form opened, so that it never turns to a later wait unnoticed.
  const [awaited] = useState(job.waitingFor?.type === "event" ? job.waitingFor.name : "");
  async function submit(field: (name: string) => string): Promise<() => void> {
    const data = field("data").trim();
    const { duplicate } = await manage<EventReply>({
      method: "POST",
      path: ["queues", job.queue, "jobs", job.id, "events", field("name").trim()],
      body: data ? textBody(data) : undefined,
    });
    void act(async () => (duplicate ? "The job already had this event." : "Sent the event."));
    return close;
  }
  return (
    <Dialog title="Send this job an event" close={close}>
      <Form verb="Send" submit={submit} cancel={close}>
        <Field label="Name" hint="The first event of a name counts, and cannot be taken back.">
          {(control) => (
            <input {...control} name="name" defaultValue={awaited} autocomplete="off" required />
          )}
        </Field>
        <Field label="Data (optional)" hint="JSON.">
          {(control) => <textarea {...control} name="data" rows={6} spellcheck={false} />}
        </Field>
      </Form>
    </Dialog>
  );
}
