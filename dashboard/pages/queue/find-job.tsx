import type { VNode } from "preact";
import type { JobDetail, JobPage } from "../../../shared/model/api.js";
import { hasCode, manage } from "../../api.js";
import { Field, Form } from "../../parts/form.js";
import { Dialog } from "../../parts/overlays.js";
import { go, jobLink } from "../../router.js";

/** What a key belongs to, besides its queue. */
interface Scope {
  orderKey?: string;
  tenant?: string;
}

/** A key may look like an id, or have the spaces that a paste adds, so each reading is tried. */
async function find(queue: string, text: string, scope: Scope): Promise<JobDetail> {
  const path = ["queues", queue, "jobs"];
  const id = text.trim().toLowerCase();
  if (/^[\da-f]{32}$/.test(id)) {
    try {
      return await manage<JobDetail>({ method: "GET", path: [...path, id] });
    } catch (error) {
      if (!hasCode(error, "unknown_job")) throw error;
    }
  }
  for (const key of new Set([text, text.trim() || text])) {
    const { jobs } = await manage<JobPage>({ method: "GET", path, query: { key, ...scope } });
    if (jobs[0]) return jobs[0];
  }
  throw new Error(
    `No job in ${queue} has this id or key. Give the whole of it, and the order key and ` +
      "tenant if the job has them. A finished job is deleted when its retention ends.",
  );
}

export function FindJob({ queue, close }: { queue: string; close: () => void }): VNode {
  async function submit(field: (name: string) => string): Promise<() => void> {
    const job = await find(queue, field("text"), {
      orderKey: field("orderKey") || undefined,
      tenant: field("tenant") || undefined,
    });
    return () => go(jobLink(job));
  }
  return (
    <Dialog title={`Find a job in ${queue}`} close={close}>
      <Form verb="Find" submit={submit} cancel={close}>
        <Field label="Id or key">
          {(control) => <input {...control} name="text" autocomplete="off" required />}
        </Field>
        <Field label="Order key" hint="Only to find, by key, a job that was sent with one.">
          {(control) => <input {...control} name="orderKey" autocomplete="off" />}
        </Field>
        <Field label="Tenant" hint="Likewise, since each tenant has its own keys.">
          {(control) => <input {...control} name="tenant" autocomplete="off" />}
        </Field>
      </Form>
    </Dialog>
  );
}
