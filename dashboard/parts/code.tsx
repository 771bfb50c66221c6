/** Shows text from a job. JSON is laid out token by token, so no number is ever rounded. */
import { createScanner } from "jsonc-parser";
import type { ComponentChildren, VNode } from "preact";
import { useMemo } from "preact/hooks";
import { stringifyJson } from "../../shared/base/bigint-json.js";

const SHOWN_CHARACTERS = 100_000;

interface Shown {
  parts: ComponentChildren[];
  cut: boolean;
}

function layOut(json: string): Shown {
  const scanner = createScanner(json, true);
  const next = (): string => {
    scanner.scan();
    return json.slice(scanner.getTokenOffset(), scanner.getPosition());
  };
  const opens = (token: string): boolean => token === "{" || token === "[";
  const closes = (token: string): boolean => token === "}" || token === "]";

  const parts: ComponentChildren[] = [];
  let [depth, room] = [0, SHOWN_CHARACTERS];
  let token = next();
  while (token && room > 0) {
    const following = next();
    if (opens(token)) depth++;
    if (closes(following)) depth--;
    const breaks = token === "," || opens(token) !== closes(following);
    const space = breaks ? `\n${"  ".repeat(depth)}` : token === ":" ? " " : "";
    const kind = following === ":" ? "name" : token.startsWith('"') ? "string" : "literal";
    const text = token.slice(0, room);
    parts.push(/^[[\]{},:]/.test(token) ? text : <span class={kind}>{text}</span>, space);
    room -= token.length + space.length;
    token = following;
  }
  return { parts, cut: room < 0 || token !== "" };
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

export function Code({ text, label }: { text: string; label: string }): VNode {
  const { parts, cut } = useMemo<Shown>(
    () =>
      isJson(text)
        ? layOut(text)
        : { parts: [text.slice(0, SHOWN_CHARACTERS)], cut: text.length > SHOWN_CHARACTERS },
    [text],
  );
  return (
    <>
      <pre tabIndex={0} role="group" aria-label={label}>
        {parts}
      </pre>
      {cut && <p class="note">Only the start is shown.</p>}
    </>
  );
}

export function Value({ value, label }: { value: unknown; label: string }): VNode {
  return <Code text={useMemo(() => stringifyJson(value), [value])} label={label} />;
}
