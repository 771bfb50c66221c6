/**
 * A plan is all that one schedule depends on: the app, what its users do, and what goes wrong.
 *
 * A storage call may crash its instance before or after it, get a 503, lose its reply, land up to 20 s
 * late, be slow, or meet a freeze of up to 25 s or an outage. Wake-ups are duplicated and reordered,
 * pages come short or empty, and clocks differ by up to 20 s. About one plan in four has no faults and
 * no timed sweep, so that recovery cannot hide a wake-up that the engine loses.
 *
 * Most plans have one to three instances that run every function. One in six is laid out as on Flex
 * Consumption, where each function has 1, 10 or 40 instances of its own. With no faults, no caller,
 * trigger, handler or log may be told that a row is too contended.
 */
import fc from "fast-check";

/** Faults that strike one storage call. */
export const CALL_FAULTS = [
  "crash before",
  "crash after",
  "503",
  "lost reply",
  "late write",
  "slow call",
  "freeze",
  "outage",
  "cut off",
] as const;

export const FAULTS = [...CALL_FAULTS, "duplicate wake-up", "reordered wake-up"] as const;
export type Fault = (typeof FAULTS)[number];

/** Users act for this long, and faults go on a little longer. */
export const ACTIVE_MS = 40_000;
export const FAULTY_MS = 65_000;

const weighted = <T>(weights: Record<string, number>, make: (name: string) => fc.Arbitrary<T>) =>
  fc.oneof(...Object.entries(weights).map(([name, weight]) => ({ weight, arbitrary: make(name) })));
const oneIn = (n: number) => fc.noBias(fc.nat(n - 1)).map((value) => value === n - 1);
const maybe = <T>(...values: T[]) => fc.constantFrom<T | undefined>(undefined, ...values);

/** What a handler does on each run of a job. Past the end of its script it succeeds. */
const MOVES = { ok: 8, fail: 12, permanent: 6, later: 4, slow: 6, hang: 2, kill: 2, killer: 1 };
/** What a handler does besides. `model/extras.ts` has each. */
const EXTRAS = { none: 40, step: 8, send: 5, progress: 4, large: 1 };
const STEP_EXTRAS = { parallel: 4, unawaited: 4, many: 6, rich: 4, unstorable: 2 };
const WAITS = { sleep: 4, event: 5, contest: 3, child: 5, children: 3, rival: 2 };
/** `model/workflows.ts` has these. Its loop is only in a scenario. */
const WORKFLOWS = { saga: 2, tries: 2 };
/** `model/undos.ts` has these. */
const UNDOS = { undo: 2, "undo-sleep": 1, "undo-child": 1 };
const job = fc.record({
  script: fc.array(weighted(MOVES, fc.constant), { maxLength: 3 }),
  extra: weighted({ ...EXTRAS, ...STEP_EXTRAS, ...WAITS, ...WORKFLOWS, ...UNDOS }, fc.constant),
});

const item = fc.record({
  job,
  /** An index into the plan's `keyed` jobs, which then stands in for `job`. */
  key: maybe(undefined, 0, 1, 2),
  reuseKey: oneIn(10),
  orderKey: maybe(undefined, "a", "a", "b"),
  delay: maybe(undefined, undefined, undefined, 0.4, 7),
  group: maybe(undefined, undefined, "g"),
  expiresIn: maybe(undefined, undefined, undefined, undefined, 0.05, 5),
  /** These count only in a plan that has `turns`. */
  priority: maybe(undefined, "high", "low"),
  tenant: maybe("x", "y", "z"),
  debounce: maybe(undefined, undefined, undefined, 0.3, 3),
});

const concurrency = fc.constantFrom(1, 2);
const rate = fc.constantFrom({ limit: 1, perSeconds: 3 }, { limit: 2, perSeconds: 1 });
const limits = fc.oneof(
  fc.record({ concurrency }),
  fc.record({ rate }),
  fc.record({ concurrency, rate }),
);
/** What users may ask about one job at the same moment. */
const REQUESTS = ["cancel", "redrive", "discard", "erase", "retry", "resubmit", "sweep"];

const choice = { by: fc.constantFrom("id", "all", "group"), pick: fc.nat(20) };

const DETAILS = {
  submit: {
    items: fc.array(item, { minLength: 1, maxLength: 5 }),
    /** Adds enough plain jobs, labelled like the first item, to fill packs and transactions. */
    bulk: oneIn(120),
    /** Adds three jobs that end at the same moment, and so share index rows throughout. */
    triplets: oneIn(6),
  },
  /** Sends a job and waits for it, as `Prefer: wait` does. Mostly its timeout `fits` in the wait. */
  run: { item, fits: fc.constantFrom(true, true, true, false) },
  publish: { item },
  source: { job },
  cancel: { by: fc.constantFrom("id", "id", "group"), pick: fc.nat(20) },
  redrive: choice,
  discard: choice,
  override: {
    change: fc.oneof(
      fc.record({ paused: fc.boolean() }),
      fc.record({ concurrency: fc.option(concurrency, { freq: 3 }) }),
      fc.record({ rate: fc.option(rate, { freq: 3 }) }),
    ),
  },
  /** Sends to one debounce key several times, each with its own script, and not waiting for replies. */
  burst: {
    jobs: fc.array(job, { minLength: 2, maxLength: 6 }),
    gapMs: fc.constantFrom(0, 40, 400, 1500),
    seconds: fc.constantFrom(0.3, 1, 3),
    tenant: maybe("x"),
  },
  /** Waits for some job to reach `state`, and then makes all these requests about it at once. */
  race: {
    state: fc.constantFrom("running", "running", "dead", "dead", "done", "queued", "cancelled"),
    requests: fc.array(fc.constantFrom(...REQUESTS), {
      minLength: 1,
      maxLength: 4,
    }),
  },
  /** Submits a group of short ordered jobs, and cancels it while they run. 230 fill two pages. */
  cancelLine: {
    length: weighted({ 3: 10, 6: 10, 12: 4, 230: 1 }, (length) => fc.constant(Number(length))),
    waitMs: fc.constantFrom(0, 20, 100),
  },
  /** Moves the jobs of "work" to "next". Unless "work" is being renamed, it is paused meanwhile. */
  move: {
    /** Requests about a job that is on its way. */
    requests: fc.subarray([...REQUESTS, "move"]),
  },
  /** Sends an event to every job that will wait for one, when one of them reaches `state`. */
  event: {
    state: fc.constantFrom("queued", "running"),
    waitMs: fc.constantFrom(0, 500, 2950, 3000),
  },
  sweep: {},
  delete: { force: oneIn(3) },
};

const ACTIONS = {
  submit: 10,
  run: 4,
  cancelLine: 1,
  burst: 3,
  event: 3,
  move: 1,
  publish: 1,
  source: 1,
  cancel: 2,
  redrive: 1,
  discard: 1,
  race: 7,
  override: 3,
  sweep: 1,
  delete: 1,
};

const action = weighted(ACTIONS, (type) =>
  fc.record({
    type: fc.constant(type),
    /** Most gaps are short, so that requests race each other. */
    afterMs: fc.constantFrom(0, 0, 5, 30, 200, 1000, 2500, 9000),
    /** Where the plan has no such queue, the action is on "work". */
    queue: fc.constantFrom("work", "work", "pull", "pull", "next"),
    ...DETAILS[type],
  }),
);

const settings = fc.record({
  attempts: fc.constantFrom(2, 1, 3),
  interruptions: fc.constantFrom(3, 1, 2),
  backoffSeconds: fc.constantFrom(1, 0, 4),
  retentionSeconds: fc.constantFrom(3600, 1, 15),
  deadLetterQueue: maybe("side"),
  concurrency: maybe(undefined, 1, 2),
  rate: fc.oneof({ weight: 3, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary: rate }),
});

const deployment = fc.record({
  /** Whether it puts the queue "next" in the place of "work". */
  renames: fc.boolean(),
  afterMs: fc.constantFrom(0, 0, 1500, 6000),
  overlapMs: fc.constantFrom(0, 8000, 25_000, 55_000),
});

/** `scenarios.ts` makes a schedule of each. */
const SCENARIOS = {
  backlog: {
    limit: fc.constantFrom(
      { concurrency: 1 },
      { concurrency: 4 },
      { rate: { limit: 3, perSeconds: 3 } },
      { rate: { limit: 8, perSeconds: 1 } },
    ),
    batches: fc.constantFrom(1, 12),
    restart: maybe(undefined, "drain", "shutdown"),
  },
  turns: {
    limit: fc.constantFrom(
      { concurrency: 1 },
      { concurrency: 3 },
      { rate: { limit: 3, perSeconds: 3 } },
      {},
    ),
    isShared: fc.boolean(),
  },
  restarts: { how: fc.constantFrom("shutdown", "shutdown", "drain"), calm: fc.boolean() },
  idle: {
    mishap: fc.constantFrom("lost wake-up", "killed worker", "distant job"),
    gapMs: fc.constantFrom(10_000, 29_000, 45_000, 100_000, 180_000, 400_000),
    phaseMs: fc.nat(59_000),
    /** Up to a lease, and far past it. */
    skewMs: fc.constantFrom(0, 2000, 6000, 6000, 90_000),
  },
  family: { gapMs: fc.constantFrom(500, 3000, 7000) },
  journal: {
    gapMs: fc.constantFrom(3000, 7000),
    script: fc.array(weighted(MOVES, fc.constant), { maxLength: 3 }),
    loopDies: fc.boolean(),
  },
  undo: {
    jobs: fc.array(
      fc.record({
        script: fc.array(weighted({ ...MOVES, permanent: 30 }, fc.constant), { maxLength: 3 }),
        wait: fc.constantFrom("", "-sleep", "-event", "-child", "-children", "-rival"),
        orderKey: maybe("a"),
      }),
      { minLength: 2, maxLength: 4 },
    ),
    gapsMs: fc.array(fc.nat(4000), { minLength: 3, maxLength: 3 }),
    moves: oneIn(3),
    /** Children then find their queue full. */
    maxLength: maybe(undefined, undefined, 4),
  },
  batch: {
    size: fc.constantFrom(2, 5, 16),
    seconds: fc.constantFrom(0, 0.3, 3),
    /** For each of the first jobs, what it does to every call that has it. */
    first: fc.array(weighted({ ok: 30, poison: 4, killer: 1 }, fc.constant), {
      minLength: 4,
      maxLength: 24,
      size: "max",
    }),
    /** For this long, every call fails. */
    outageMs: fc.constantFrom(0, 0, 9000),
    restart: maybe(undefined, "shutdown"),
  },
  moves: { gapMs: fc.constantFrom(1000, 2500) },
  maxLength: { maxLength: fc.constantFrom(3, 1, 8) },
  crowd: {
    size: fc.constantFrom(10, 40),
    /** What the senders all need. */
    crowded: fc.constantFrom("concurrency", "rate", "maxLength", "order key"),
    calm: fc.boolean(),
  },
  atOnce: {},
  killer: {
    interruptions: fc.constantFrom(2, 3),
    neighbours: fc.integer({ min: 1, max: 5 }),
    concurrency: maybe(8, 2, 3),
  },
};

const scenario = weighted(
  {
    none: 19,
    batch: 2,
    idle: 2,
    family: 2,
    journal: 1,
    undo: 2,
    moves: 1,
    turns: 1,
    backlog: 2,
    restarts: 2,
    maxLength: 1,
    crowd: 1,
    atOnce: 1,
    killer: 1,
  },
  (type) =>
    type in SCENARIOS
      ? fc.record({ type: fc.constant(type), ...SCENARIOS[type] })
      : fc.constant(undefined),
);

export const plans = fc.noBias(
  fc.record({
    /** Decides latencies, and when and where each fault strikes. */
    seed: fc.noShrink(fc.integer()),
    instances: fc.integer({ min: 1, max: 3 }),
    workers: fc.constantFrom(32, 1, 2),
    latencyMs: fc.constantFrom(4, 40),
    work: settings,
    pull: fc.oneof(fc.constant(undefined), fc.constant(undefined), settings),
    /** With this, jobs have priorities and tenants and are debounced, and "work" and "pull" have these limits. */
    turns: fc.option(
      fc.record({
        perTenant: fc.option(limits, { nil: undefined, freq: 2 }),
        shared: fc.option(limits, { nil: undefined, freq: 2 }),
      }),
      { nil: undefined, freq: 2 },
    ),
    schedule: oneIn(25),
    /** New instances start beside the first ones, which stop `overlapMs` later. */
    deployment: fc.oneof(fc.constant(undefined), deployment),
    /** With none, the sweep is switched off too: nothing may then depend on it. */
    trouble: fc.option(
      fc.record({
        faults: fc.subarray([...FAULTS]),
        chance: fc.constantFrom(0.01, 0.04, 0.12),
        /** The most by which two instances' clocks differ. */
        skewMs: fc.constantFrom(0, 0, 200, 2000, 20_000),
      }),
      { nil: undefined, freq: 4 },
    ),
    keyed: fc.tuple(job, job, job),
    actions: fc.array(action, { minLength: 1, maxLength: 14, size: "max" }),
    scenario,
    /** With this, each function has so many instances of its own, as on Flex Consumption. */
    cluster: fc.oneof(
      { weight: 5, arbitrary: fc.constant(undefined) },
      { weight: 1, arbitrary: fc.constantFrom(1, 10, 40) },
    ),
  }),
);

export type Plan = typeof plans extends fc.Arbitrary<infer Value> ? Value : never;

export const renames = (plan: Pick<Plan, "deployment">) => plan.deployment?.renames ?? false;

export const hasNext = (
  plan: Pick<Plan, "deployment"> & { actions: { type: string; queue?: string }[]; focus?: string },
) =>
  renames(plan) ||
  plan.actions.some(
    ({ type, queue }) => type === "move" || (plan.focus === "turns" && queue === "next"),
  );

export function planOf(seed: number) {
  return fc.sample(plans, { seed, numRuns: 1 })[0];
}
