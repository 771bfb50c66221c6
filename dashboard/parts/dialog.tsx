import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { question } from "../actions.js";
import { OutlineList } from "./outline.js";

interface DialogProps {
  title: string;
  close: () => void;
  children: ComponentChildren;
}

/** Open while it is rendered. The browser keeps the focus inside, and returns it afterwards. */
export function Dialog({ title, close, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-label={title} onCancel={close}>
      <h2>{title}</h2>
      {children}
    </dialog>
  );
}

export function Confirmation(): VNode | null {
  const asked = question.use();
  if (!asked) return null;
  const close = (): void => question.set(undefined);
  const proceed = (): void => {
    close();
    asked.proceed();
  };
  return (
    <Dialog title={asked.title} close={close}>
      {asked.quote && <p class="quote">{asked.quote}</p>}
      <p>{asked.text}</p>
      {asked.outline && <OutlineList outline={asked.outline} />}
      <div class="buttons">
        <button autofocus onClick={close}>
          Keep
        </button>
        <button class="primary danger" onClick={proceed}>
          {asked.verb}
        </button>
      </div>
    </Dialog>
  );
}
