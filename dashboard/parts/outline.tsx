import type { VNode } from "preact";
import type { Outline } from "../../shared/client/outline.js";
import { number } from "../format.js";

/** What a cancel or a redrive would run. */
export function OutlineList({ outline: { how, items, more } }: { outline: Outline }): VNode {
  if (items.length === 0) return <p>No stored step or wait would run again.</p>;
  return (
    <div>
      <strong>These would run {how}:</strong>
      <ul class="plan">
        {items.map(({ kind, name, remark }) => (
          <li>
            The {kind} <code>{name}</code>
            {remark}
          </li>
        ))}
        {more > 0 && <li>And {number(more)} more</li>}
      </ul>
    </div>
  );
}
