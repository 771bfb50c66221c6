/** Rules that hold on every page, so that no page has to remember them. */
import { options } from "preact";
import { markBidi } from "./format.js";

function marked(children: unknown): unknown {
  if (typeof children === "string") return markBidi(children);
  return Array.isArray(children) ? children.map(marked) : children;
}

/** Every text is drawn with its bidi controls spelled out, since they would reorder it. */
function markAllText(): void {
  const next = options.vnode?.bind(options);
  options.vnode = (vnode) => {
    const props = vnode.props as { children?: unknown } | undefined;
    if (props?.children) props.children = marked(props.children);
    next?.(vnode);
  };
}

/** When the focused control goes away, the focus moves to what held it, and not to the page's top. */
function keepFocus(): void {
  let focused: HTMLElement[] = [];
  addEventListener("focusin", (event) => {
    focused = event.composedPath().filter((target) => target instanceof HTMLElement);
  });
  new MutationObserver(() => {
    if (focused[0]?.isConnected !== false || document.activeElement !== document.body) return;
    const holder = focused.find((one) => one.isConnected && one.matches("[tabindex='-1']"));
    (holder ?? document.querySelector("main"))?.focus({ preventScroll: true });
  }).observe(document.body, { childList: true, subtree: true });
}

/** The second half of a double click must not agree to a question that the first half brought up. */
function ignoreDoubleClicks(): void {
  addEventListener(
    "click",
    (event) => {
      if (event.detail < 2 || !(event.target as Element).closest("button.primary")) return;
      event.preventDefault();
      event.stopPropagation();
    },
    { capture: true },
  );
}

export function installGuards(): void {
  markAllText();
  keepFocus();
  ignoreDoubleClicks();
}
