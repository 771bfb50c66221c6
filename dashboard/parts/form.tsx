import type { ComponentChildren, VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { isOutage } from "../../shared/client/error.js";
import { notify, notifyFailure } from "../actions.js";
import { refreshAfterAction } from "../queries.js";

export interface Submitted {
  /** What to say about a change that was made. The view is then read again. */
  said?: string;
  /** Called if the form is still open, so that a late reply disturbs no other view. */
  next?: () => void;
}

/** Gets the text of each named field. What it throws is shown, and the fields keep their text. */
export type Submit = (field: (name: string) => string) => Promise<Submitted | void>;

interface FormProps {
  submit: Submit;
  verb: string;
  /** Names the action and its queue, such as "Saving the limits of orders". */
  doing: string;
  cancel?: () => void;
  onInput?: () => void;
  children: ComponentChildren;
}

export function Form({ submit, verb, doing, cancel, onInput, children }: FormProps): VNode {
  const [{ busy, error }, setState] = useState<{ busy?: boolean; error?: string }>({});

  async function send(form: HTMLFormElement): Promise<void> {
    const data = new FormData(form);
    setState({ busy: true });
    try {
      const { said, next } =
        (await submit((name) => (data.get(name) as string | null) ?? "")) ?? {};
      if (said) {
        notify({ id: doing, tone: "success", text: said });
        void refreshAfterAction();
      }
      form.reset();
      setState({});
      if (form.isConnected) next?.();
    } catch (failure) {
      const error = failure as Error;
      const text = `${doing} ${isOutage(error) ? "was not confirmed" : "failed"}.`;
      if (!form.isConnected) notifyFailure(doing, text, error);
      else setState({ error: isOutage(error) ? `${text} ${error.message}` : error.message });
    }
  }

  return (
    <form
      onInput={onInput}
      onSubmit={(event) => {
        event.preventDefault();
        if (!busy) void send(event.currentTarget);
      }}
    >
      {children}
      {error && (
        <p class="banner bad" role="alert">
          {error}
        </p>
      )}
      <div class="buttons">
        {cancel && (
          <button type="button" onClick={cancel}>
            Cancel
          </button>
        )}
        <button class="primary" aria-disabled={busy}>
          {verb}
        </button>
        <small class="progress" aria-live="polite">
          {busy && `${doing}…`}
        </small>
      </div>
    </form>
  );
}

interface FieldProps {
  label: string;
  hint?: string;
  children: (control: { id: string; "aria-describedby"?: string }) => VNode;
}

export function Field({ label, hint, children }: FieldProps): VNode {
  const id = useId();
  const hintId = hint && `${id}-hint`;
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {children({ id, "aria-describedby": hintId })}
      {hint && <small id={hintId}>{hint}</small>}
    </div>
  );
}
