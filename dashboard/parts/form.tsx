import type { ComponentChildren, VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { notice } from "../actions.js";

/**
 * Gets the text of each named field. What it throws is shown, and the fields keep their text. What
 * it returns is called if the form is still open, so a late reply disturbs no other view.
 */
export type Submit = (field: (name: string) => string) => Promise<(() => void) | void>;

interface FormProps {
  submit: Submit;
  verb: string;
  cancel?: () => void;
  onInput?: () => void;
  children: ComponentChildren;
}

export function Form({ submit, verb, cancel, onInput, children }: FormProps): VNode {
  const [{ busy, error }, setState] = useState<{ busy?: boolean; error?: string }>({});

  async function send(form: HTMLFormElement): Promise<void> {
    const data = new FormData(form);
    setState({ busy: true });
    try {
      const next = await submit((name) => (data.get(name) as string | null) ?? "");
      form.reset();
      setState({});
      if (form.isConnected) next?.();
    } catch (failure) {
      const { message } = failure as Error;
      if (form.isConnected) setState({ error: message });
      else notice.set({ tone: "failure", text: message });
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
