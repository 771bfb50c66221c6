import type { VNode } from "preact";
import type { JobDetail } from "../../shared/model/api.js";
import { askToDiscard, changeJobs, redriveJob, type Selection } from "../job-actions.js";

interface RemediesProps {
  queue: string;
  /** A retired queue runs nothing, so it has no redrive. */
  retired: boolean;
  selection: Selection;
  /** Names the selection, such as "3 dead letters". */
  what: string;
  /** Set if one job is selected. */
  job?: JobDetail;
  /** The buttons keep their place and the focus, but do nothing. */
  disabled?: boolean;
  afterDiscard?: () => void;
}

/** Redriving destroys nothing, so it mostly takes one click. Discarding asks first. */
export function Remedies(props: RemediesProps): VNode {
  const { queue, retired, selection, what, job, disabled, afterDiscard } = props;
  const redrive = (): unknown =>
    job ? redriveJob(job, selection) : changeJobs("redrive", queue, selection);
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
