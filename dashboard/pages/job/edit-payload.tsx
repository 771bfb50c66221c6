import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { isJsonType } from "../../../shared/base/content-type.js";
import { asUtf8 } from "../../../shared/base/strict-json.js";
import { textBody, type Body } from "../../../shared/client/transport.js";
import type { JobDetail } from "../../../shared/model/api.js";
import { hasCode, manage } from "../../api.js";
import { markBidi, shortId, unmarkBidi } from "../../format.js";
import { Loaded } from "../../parts/basics.js";
import { indented } from "../../parts/code.js";
import { Dialog } from "../../parts/dialog.js";
import { Field, Form, type Submit } from "../../parts/form.js";
import { readNow } from "../../queries.js";
import { payloadPath, PREVIEW_BYTES, usePayloadText } from "./payload-text.js";

/** Undoes what showing `original` in a text field did to it: marks for bidi controls, and LF for CRLF. */
function bodyOf(typed: string, original: string, contentType: string): Body {
  const text = markBidi(original) === original ? typed : unmarkBidi(typed);
  return textBody(
    original.includes("\r\n") ? text.replace(/\r?\n/g, "\r\n") : text,
    asUtf8(contentType),
  );
}

/** Text is edited in place. Anything else, or a large text, is replaced by a file. */
export function EditPayload(props: { job: JobDetail; close: () => void }): VNode {
  const { close } = props;
  // Kept from when the form opened, so that a poll changes nothing in it.
  const [job] = useState(props.job);
  const etag = useRef(job.etag);
  const isDead = job.state === "dead";
  const file = useRef<HTMLInputElement>(null);
  const query = usePayloadText(job);
  const isTyped = job.payloadBytes <= PREVIEW_BYTES && query.data !== null;
  const original = query.data ?? "";

  const submit: Submit = async (field) => {
    const chosen = await file.current?.files?.[0]?.arrayBuffer();
    const body = chosen
      ? { bytes: new Uint8Array(chosen), contentType: job.contentType }
      : bodyOf(field("payload"), original, job.contentType);
    try {
      await manage({
        method: "PUT",
        path: payloadPath(job),
        body,
        headers: { "if-match": etag.current },
      });
    } catch (error) {
      if (!hasCode(error, "edit_conflict")) throw error;
      etag.current = (await readNow<JobDetail>(["queues", job.queue, "jobs", job.id])).etag;
      throw new Error(
        "Not saved: the payload changed while you were editing. Save again to replace it.",
        { cause: error },
      );
    }
    const then = isDead ? "Press Redrive to run the job with it." : "The job's next run uses it.";
    return { said: `Saved the payload. ${then}`, next: close };
  };
  const doing = `Saving the payload of job ${shortId(job.id)} in ${job.queue}`;
  const hint =
    (isDead ? "The job stays dead until you redrive it." : "The job keeps its time.") +
    " Its stored steps do not run again." +
    (job.children ? " Children that it has sent keep their own payloads." : "");
  return (
    <Dialog title="Edit payload" close={close}>
      <Loaded query={query}>
        {() => (
          <Form verb="Save" doing={doing} submit={submit} cancel={close}>
            <Field label={isTyped ? "New payload" : "File with the new payload"} hint={hint}>
              {(control) =>
                !isTyped ? (
                  <input {...control} ref={file} type="file" required />
                ) : (
                  <textarea
                    {...control}
                    name="payload"
                    rows={14}
                    spellcheck={false}
                    defaultValue={markBidi(
                      isJsonType(job.contentType) ? indented(original) : original,
                    )}
                  />
                )
              }
            </Field>
          </Form>
        )}
      </Loaded>
    </Dialog>
  );
}
