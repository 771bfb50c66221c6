/** A job's row in formats 1 and 2, as far as it differs from today's. */
import type { Reason, WaitType } from "../model/api.js";
import type { Job } from "../model/job.js";
import type { JobEvent, Wait } from "../model/journal.js";
import type { Effects } from "../model/outbox.js";
import type { StoredJson } from "../model/stored-json.js";

export interface OldStep {
  name: string;
  at: number;
  value?: StoredJson;
  encoding?: "devalue";
  wait?: WaitType;
  timedOut?: boolean;
}

/** Its value is the error. A `position` of 1.5 is between the second step and the third. */
export type OldFailure = Omit<OldStep, "at"> & { position: number; isPermanent?: boolean };

interface OldWait extends Omit<Wait, "kind" | "began"> {
  type: WaitType;
  /** The children that are yet to be sent. `until` is when they are tried again. */
  unsent?: Omit<Effects["children"], "name">;
  redrives?: boolean;
}

export interface OldJob extends Job {
  steps: OldStep[];
  /** Set if the steps lie in the fields `steps0`, `steps1` and so on, as one line of JSON each. */
  stepBytes?: number;
  failedSteps?: OldFailure[];
  leastCalls?: number;
  waits?: OldWait[];
  events?: Omit<JobEvent, "number">[];
  waitingFor?: string[];
  /** The waits whose child's failure the job died of. */
  diedOf?: string[];

  sends?: { name: string; list: StoredJson }[];
  handover?: { at: number; reason: Reason; to?: string };
  /** Since when its parent has not been told of its state, or its children of its cancel. */
  owedSince?: number;
  movingTo?: { queue: string; storageName: string; finishAt: number };
  /** Set on a suspended job whose wake-up has been sent. */
  isArmed?: boolean;

  behind?: boolean;
  verdict?: string;
  stoppingHolder?: string;
  keyBusyUntil?: number;
  holdsSlot?: boolean;
  hasKeyRow?: boolean;
  round?: number;
}
