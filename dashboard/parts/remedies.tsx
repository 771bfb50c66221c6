import type { VNode } from "preact";
import { askToDiscard, changeJobs, redriveChild, type Selection } from "../job-actions.js";

interface RemediesProps {
  queue: string;
  /** A retired queue runs nothing, so it has no redrive. */
  retired: boolean;
  selection: Selection;
  /** Names the selection, such as "3 dead letters". */
  what: string;
  /** The id of the one job selected, if it has a parent. */
  childId?: string;
  /** The buttons keep their place and the focus, but do nothing. */
  disabled?: boolean;
  afterDiscard?: () => void;
}

/** Redriving destroys nothing, so it takes one click. Discarding asks first. */
export function Remedies(props: RemediesProps): VNode {
  const { queue, retired, selection, what, childId, disabled, afterDiscard } = props;
  const redrive = (): unknown =>
    childId ? redriveChild(queue, childId, selection) : changeJobs("redrive", queue, selection);
  const button = (verb: string, press: () => unknown, style?: string): VNode => (
    <button
      class={style}
      aria-label={`${verb} ${what}`}
      aria-disabled={disabled}
      onClick={() => disabled || press()}
    >
      {verb}
      {"all" in selection && " all"}
    </button>
  );
  return (
    <div class="buttons">
      {!retired && button("Redrive", redrive)}
      {button("Discard", () => askToDiscard(queue, selection, what, afterDiscard), "danger")}
    </div>
  );
}
