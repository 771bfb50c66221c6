import type { Job } from "./job.js";

/** What `blocked` and `lastResult` are called in a job's JSON. */
export interface StoredNames {
  behind?: boolean;
  verdict?: string;
}

/**
 * A copy of the job that has every field, set or not, in one order. When a spread adds a field that
 * the original lacks, V8 makes a new hidden class for that one object. That is slow, and slows all
 * code that reads the object. So a job gets all its fields when it is made or read.
 */
export function withAllFields<Fields extends Partial<Job>>(job: Fields): Fields & StoredNames {
  const blank: Record<keyof Job | keyof StoredNames, undefined> = {
    id: undefined,
    key: undefined,
    fingerprint: undefined,
    orderKey: undefined,
    group: undefined,
    expiresAt: undefined,
    tenant: undefined,
    lane: undefined,
    debounce: undefined,
    parent: undefined,
    contentType: undefined,
    payload: undefined,
    headers: undefined,
    routingKey: undefined,
    traceparent: undefined,
    rerunOf: undefined,
    incarnation: undefined,
    createdAt: undefined,
    state: undefined,
    runAt: undefined,
    place: undefined,
    isDelayed: undefined,
    isDistant: undefined,
    startedAt: undefined,
    finishedAt: undefined,
    reason: undefined,
    attempt: undefined,
    pausedAttempt: undefined,
    runs: undefined,
    failures: undefined,
    interruptions: undefined,
    holder: undefined,
    lastResult: undefined,
    leaseEnd: undefined,
    stoppingHolder: undefined,
    holdsSlot: undefined,
    slotsIn: undefined,
    sequence: undefined,
    blocked: undefined,
    keyBusyUntil: undefined,
    cancelRequested: undefined,
    movingTo: undefined,
    movedFrom: undefined,
    editedFingerprint: undefined,
    hasKeyRow: undefined,
    history: undefined,
    errors: undefined,
    steps: undefined,
    stepBytes: undefined,
    failedSteps: undefined,
    leastCalls: undefined,
    sends: undefined,
    waits: undefined,
    events: undefined,
    waitingFor: undefined,
    isArmed: undefined,
    hasChildren: undefined,
    diedOf: undefined,
    round: undefined,
    owedSince: undefined,
    progress: undefined,
    result: undefined,
    resultOmitted: undefined,
    handover: undefined,
    writer: undefined,
    indexWriter: undefined,
    packRow: undefined,
    behind: undefined,
    verdict: undefined,
  };
  return Object.assign(blank as object, job);
}
