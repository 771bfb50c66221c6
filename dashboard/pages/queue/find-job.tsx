import type { VNode } from "preact";
import type { JobPage } from "../../../shared/model/api.js";
import { manage } from "../../api.js";
import { Dialog } from "../../parts/dialog.js";
import { Field, Form, type Submit } from "../../parts/form.js";
import { go, jobLink, searchLink } from "../../router.js";

/** Opens the one job that a text finds, or a list if it finds several. */
export function FindJob({ queue, close }: { queue: string; close: () => void }): VNode {
  const submit: Submit = async (field) => {
    const find = field("text");
    const path = ["queues", queue, "jobs"];
    const { jobs } = await manage<JobPage>({ method: "GET", path, query: { find, limit: 2 } });
    const [first, second] = jobs;
    if (!first) {
      throw new Error(
        `No job in ${queue} has this id or key. A finished job is deleted when its retention ends.`,
      );
    }
    return { next: () => (close(), go(second ? searchLink(queue, { find }) : jobLink(first))) };
  };
  return (
    <Dialog title={`Find a job in ${queue}`} close={close}>
      <Form verb="Find" doing={`Searching ${queue}`} submit={submit} cancel={close}>
        <Field
          label="Id or key"
          hint="A whole key, a whole id, or the first eight digits of an id."
        >
          {(control) => <input {...control} name="text" autocomplete="off" required />}
        </Field>
      </Form>
    </Dialog>
  );
}
