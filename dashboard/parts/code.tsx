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

/** Each token, with the space that follows it and the class that colours it. */
function* tokensOf(json: string): Generator<{ token: string; space: string; kind?: string }> {
  const scanner = createScanner(json, true);
  const next = (): string => {
    scanner.scan();
    return json.slice(scanner.getTokenOffset(), scanner.getPosition());
  };
  const opens = (token: string): boolean => token === "{" || token === "[";
  const closes = (token: string): boolean => token === "}" || token === "]";

  let depth = 0;
  let token = next();
  while (token) {
    const following = next();
    if (opens(token)) depth++;
    if (closes(following)) depth--;
    const breaks = token === "," || opens(token) !== closes(following);
    const space = breaks ? `\n${"  ".repeat(Math.max(0, depth))}` : token === ":" ? " " : "";
    const kind = following === ":" ? "name" : token.startsWith('"') ? "string" : "literal";
    yield { token, space, kind: /^[[\]{},:]/.test(token) ? undefined : kind };
    token = following;
  }
}

function layOut(json: string): Shown {
  const parts: ComponentChildren[] = [];
  let room = SHOWN_CHARACTERS;
  for (const { token, space, kind } of tokensOf(json)) {
    if (room <= 0) return { parts, cut: true };
    const text = token.slice(0, room);
    parts.push(kind ? <span class={kind}>{text}</span> : text, space);
    room -= token.length + space.length;
  }
  return { parts, cut: room < 0 };
}

/** JSON laid out for editing. Other text, and long JSON, is left as it is. */
export function indented(text: string): string {
  if (text.length > SHOWN_CHARACTERS || !isJson(text)) return text;
  return Array.from(tokensOf(text), ({ token, space }) => token + space).join("");
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

interface CodeProps {
  text: string;
  label: string;
  /** The text is only the start of some JSON. */
  isCutJson?: boolean;
}

export function Code({ text, label, isCutJson }: CodeProps): VNode {
  const { parts, cut } = useMemo<Shown>(
    () =>
      isCutJson || isJson(text)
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
