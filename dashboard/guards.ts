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

/**
 * A double click, or an Enter that is held down, is one press. Its second half would otherwise act
 * again, take the first back, or agree to a question that the first brought up. A button that only
 * changes what is shown may allow it with `data-repeats`.
 */
function ignoreRepeatedPresses(): void {
  function ignore(event: Event, controls: string): void {
    if (!(event.target as Element).closest(`:is(${controls}):not([data-repeats])`)) return;
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("click", (event) => event.detail > 1 && ignore(event, "button"), true);
  addEventListener(
    "keydown",
    (event) => event.repeat && event.key === "Enter" && ignore(event, "button, input"),
    true,
  );
}

export function installGuards(): void {
  markAllText();
  keepFocus();
  ignoreRepeatedPresses();
}
