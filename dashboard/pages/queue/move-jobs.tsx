import type { VNode } from "preact";
import type { QueueStatus } from "../../../shared/model/api.js";
import { changeJobs } from "../../job-actions.js";
import { Failure } from "../../parts/basics.js";
import { Field, Form, type Submitted } from "../../parts/form.js";
import { Dialog } from "../../parts/dialog.js";
import { useRead } from "../../queries.js";
import { go, link } from "../../router.js";

export function MoveJobs({ queue, close }: { queue: string; close: () => void }): VNode {
  const { data, error } = useRead<{ queues: QueueStatus[] }>(["queues"]);
  const targets = data?.queues.filter(({ kind }) => kind !== "retired");
  async function submit(field: (name: string) => string): Promise<Submitted> {
    const to = field("to");
    void changeJobs("move", queue, { to }, () => go(link("queues", to)));
    return { next: close };
  }
  return (
    <Dialog title={`Move the jobs of ${queue}`} close={close}>
      <Form verb="Move" doing={`Moving the jobs of ${queue}`} submit={submit} cancel={close}>
        <p>
          All its jobs move, with their keys, order, due times and steps. So do the schedules and
          bindings that were made at run time, but not limits. Jobs that are due can start at once.
          Dead letters stay dead until you redrive them.
        </p>
        <Field label="To queue">
          {(control) => (
            <select {...control} name="to" required>
              <option value="">{data ? "Choose a queue" : "Loading…"}</option>
              {targets?.map(({ name }) => (
                <option key={name}>{name}</option>
              ))}
            </select>
          )}
        </Field>
        {error && !data && <Failure error={error} />}
      </Form>
    </Dialog>
  );
}
