/**
 * Some promises can only be judged when a schedule is set up for them. A plan with a `scenario`
 * gives such a schedule as well as its own.
 */
import { renames, type Plan } from "./plan.js";

/** A plan, with what only a scenario sets. */
export type Schedule = Omit<Plan, "work" | "pull" | "actions"> & {
  work: Plan["work"] & { maxLength?: number };
  pull?: Schedule["work"];
  actions: { type: string; afterMs: number; [detail: string]: unknown }[];
  hostTimeoutSeconds?: number;
  /** Gives "work" and "next" a batch handler. */
  batch?: { size: number; seconds: number; outageMs: number };
  /** The scenario that this schedule was set up for. */
  focus?: string;
};

/** Three packs, so that a wrong order is more than a pack out. */
const BACKLOG_JOBS = 96;

/** With the host's usual timeout, only the engine's own bound stops an invocation after a minute. */
const USUAL_TIMEOUT_SECONDS = 600;

/** A call takes from 1 ms to 1 ms more than this, and so 10 ms on average. */
const CLUSTER_LATENCY_MS = 18;

const CROWD_SENDS = 40;

const NO_LIMITS = { concurrency: undefined, rate: undefined };

const itemOf = (script: string[], extra = "none") => ({ job: { script, extra } });

/** One queue in one build, with nothing going wrong. */
const quiet = (plan: Plan) => ({
  ...plan,
  workers: 32,
  pull: undefined,
  turns: undefined,
  schedule: false,
  deployment: undefined,
  trouble: undefined,
});

const SCENARIOS = {
  /** Many jobs wait for one limit. The instance that runs them may be drained or shut down. */
  backlog(plan: Plan, { limit, batches, restart }) {
    const extra = restart === "shutdown" ? "deaf" : "none";
    const item = limit.rate ? itemOf([], "instant") : itemOf(["steady"], extra);
    const items = Array(BACKLOG_JOBS / batches).fill(item);
    return {
      ...quiet(plan),
      hostTimeoutSeconds: USUAL_TIMEOUT_SECONDS,
      work: { ...plan.work, ...NO_LIMITS, ...limit, retentionSeconds: 3600 },
      actions: [
        { type: "backlog", afterMs: 0, batches, items },
        ...(restart ? [{ type: "restart", afterMs: 3000, how: restart }] : []),
      ],
    };
  },

  /** One tenant's backlog, and then other tenants' jobs of each priority, under the plan's own faults. */
  turns(plan: Plan, { limit, isShared }) {
    const item = (tenant?: string, priority?: string) => ({
      ...itemOf(["steady"]),
      tenant,
      priority,
    });
    const later = [
      item("y", "low"),
      item("y"),
      item("y"),
      item(),
      item("z", "high"),
      item(undefined, "high"),
    ];
    const shares = isShared && Object.keys(limit).length > 0;
    return {
      ...quiet(plan),
      workers: Object.keys(limit).length > 0 ? 32 : 1,
      trouble: plan.trouble,
      turns: { shared: shares ? limit : undefined },
      work: { ...plan.work, ...NO_LIMITS, ...(!shares && limit) },
      actions: [
        { type: "submit", afterMs: 0, items: Array(24).fill(item("x")) },
        { type: "submit", afterMs: 2500, items: later },
        ...(shares
          ? [{ type: "submit", queue: "next", afterMs: 0, items: [...later, ...later] }]
          : []),
      ],
    };
  },

  /** The plan's own actions, while the instances that run its jobs are replaced. */
  restarts: (plan: Plan, { how, calm }) => ({
    ...plan,
    deployment: undefined,
    trouble: calm ? undefined : plan.trouble,
    actions: [
      { type: "submit", afterMs: 0, items: [itemOf(["slow"]), itemOf(["slow"], "deaf")] },
      ...plan.actions.flatMap((action, i) =>
        i % 4 === 0 ? [{ type: "restart", afterMs: 0, how }, action] : [action],
      ),
    ],
  }),

  /** The plan's own actions and faults, after a flood of submits to several instances. */
  maxLength(plan: Plan, { maxLength }) {
    const flood = { type: "submit", afterMs: 0, items: Array(2).fill(itemOf(["steady"])) };
    return {
      ...plan,
      instances: Math.max(2, plan.instances),
      deployment: undefined,
      work: { ...plan.work, maxLength },
      pull: plan.pull && { ...plan.pull, maxLength },
      actions: [
        ...Array(6).fill(flood),
        // Jobs from a source or a move cannot be refused.
        ...plan.actions.filter(({ type }) => type !== "source" && type !== "move"),
      ],
    };
  },

  /** Many instances are sent jobs at once, 200 sends a second, and all need the same row. */
  crowd(plan: Plan, { size, crowded, calm }) {
    const instant = itemOf([], "instant");
    const { limit, items = [instant] } = {
      concurrency: { limit: { concurrency: 8 } },
      rate: { limit: { rate: { limit: 20, perSeconds: 1 } } },
      // The first bookings have spare places, and the last sends find the queue full.
      maxLength: { limit: { maxLength: 72 }, items: Array(2).fill({ ...instant, delay: 20 }) },
      "order key": { items: [{ ...instant, orderKey: "a" }] },
    }[crowded];
    return {
      ...quiet(plan),
      cluster: size,
      trouble: calm ? undefined : plan.trouble,
      work: { ...plan.work, ...NO_LIMITS, ...limit },
      actions: Array(CROWD_SENDS).fill({ type: "submit", afterMs: 5, items }),
    };
  },

  /** A queue falls idle before something goes wrong. */
  idle: (plan: Plan, { skewMs, ...details }) => ({
    ...quiet(plan),
    instances: 3,
    trouble: { faults: [], chance: 0, skewMs },
    work: { ...plan.work, ...NO_LIMITS, interruptions: 3, retentionSeconds: 7200 },
    actions: [{ type: "idle", afterMs: 0, ...details }],
  }),

  /** Parents that may die of their children are redriven again and again, under the plan's own faults. */
  family(plan: Plan, { gapMs }) {
    const redrive = { type: "redrive", queue: "work", by: "all", afterMs: gapMs };
    const items = ["child", "child", "child", "children"].map((extra) => itemOf([], extra));
    return {
      ...plan,
      deployment: undefined,
      work: { ...plan.work, retentionSeconds: 3600 },
      actions: [
        { type: "submit", afterMs: 0, items },
        ...Array(4).fill(redrive),
        ...plan.actions.slice(0, 3),
      ],
    };
  },

  /** Jobs that depend on their journal die and are redriven with options, under the plan's own faults. */
  journal(plan: Plan, { gapMs, script, loopDies }) {
    const dies = Array(4).fill("permanent");
    const items = [
      itemOf(["fail", ...dies], "saga"),
      ...["saga", "tries", "rival"].map((extra) => itemOf(script, extra)),
    ];
    return {
      ...plan,
      work: { ...plan.work, retentionSeconds: 3600 },
      actions: [
        { type: "submit", afterMs: 0, items },
        // A script has a move for each run, and a loop may need a dozen runs to reach its end.
        { type: "loop", afterMs: 0, script: loopDies ? Array(12).fill("permanent") : [] },
        ...plan.actions.slice(0, 2),
        ...Array(3).fill({ type: "rewind", afterMs: gapMs }),
        { type: "redrive", queue: "work", by: "all", afterMs: 0 },
      ],
    };
  },

  /** Jobs with undos die, or are cancelled at any moment, and are redriven and moved, under the plan's own faults. */
  undo(plan: Plan, { jobs, gapsMs, moves, maxLength }) {
    const items = jobs.map(({ script, wait, orderKey }) => ({
      ...itemOf(script, `undo${wait}`),
      orderKey,
      group: orderKey && "g",
    }));
    const cancel = (afterMs: number, i: number) => ({
      type: "cancel",
      afterMs,
      by: i < 2 ? "id" : "group",
      pick: afterMs,
    });
    return {
      ...plan,
      // Jobs from a move cannot be refused.
      work: {
        ...plan.work,
        retentionSeconds: 3600,
        maxLength: moves || renames(plan) ? undefined : maxLength,
      },
      actions: [
        { type: "submit", afterMs: 0, items },
        ...gapsMs.map(cancel),
        ...(moves ? [{ type: "move", afterMs: 0 }] : []),
        ...["work", "next", "work"].map((queue) => ({
          type: "redrive",
          queue,
          by: "all",
          afterMs: 8000,
        })),
      ],
    };
  },

  /** The plan's own actions and faults on a batch handler, after jobs of which some fail every call that has them. */
  batch: (plan: Plan, { first, restart, ...batch }) => ({
    ...plan,
    batch,
    turns: plan.turns && { shared: plan.turns.shared },
    actions: [
      { type: "submit", afterMs: 0, items: first.map((move) => itemOf([move])) },
      ...(restart && !plan.deployment ? [{ type: "restart", afterMs: 0, how: restart }] : []),
      ...plan.actions.filter(({ type }) => type !== "event"),
    ],
  }),

  /** Jobs are moved, and a queue is deleted during submits, while instances often crash. */
  moves(plan: Plan, { gapMs }) {
    const ordered = (script) => ({ ...itemOf(script), orderKey: "a" });
    const items = [
      ordered(["permanent"]),
      ordered([]),
      itemOf(["permanent"]),
      { ...itemOf([]), delay: 7 },
    ];
    const toPull = { type: "submit", queue: "pull", afterMs: 30, items };
    return {
      ...quiet(plan),
      pull: plan.work,
      trouble: { faults: ["crash before", "crash after"], chance: 0.04, skewMs: 0 },
      actions: [
        { type: "submit", afterMs: 0, items },
        { type: "submit", queue: "next", afterMs: 0, items: [{ ...ordered(["permanent"]) }] },
        { type: "move", afterMs: gapMs },
        { type: "delete", afterMs: 0, force: true },
        ...Array(4).fill(toPull),
      ],
    };
  },

  /** Callers wait for jobs during a backlog and after it, under the plan's own faults. One repeats a job that kills its worker. */
  atOnce(plan: Plan) {
    const run = (afterMs: number, item: object) => ({ type: "run", afterMs, item, fits: true });
    const flows = ["none", "child", "send", "children"].map((extra) => itemOf([], extra));
    return {
      ...quiet(plan),
      instances: 3,
      workers: 2,
      trouble: plan.trouble,
      work: { ...plan.work, ...NO_LIMITS },
      keyed: [itemOf(["killer"]).job],
      actions: [
        { type: "submit", afterMs: 0, items: Array(10).fill(itemOf(["steady"])) },
        ...[...flows, ...flows].map((item, i) => run(i < flows.length ? 700 : 4000, item)),
        run(4000, { key: 0 }),
        { type: "sweep", afterMs: 9000 },
        ...Array(8).fill(run(400, { key: 0 })),
      ],
    };
  },

  /** One job kills every worker that runs it, and nothing else goes wrong. */
  killer(plan: Plan, { interruptions, neighbours, concurrency }) {
    const items = [itemOf(["killer"]), ...Array(neighbours).fill(itemOf(Array(3).fill("slow")))];
    return {
      ...quiet(plan),
      instances: 1,
      cluster: undefined,
      trouble: { faults: [], chance: 0, skewMs: 0 },
      work: { ...plan.work, ...NO_LIMITS, concurrency, interruptions },
      actions: [{ type: "submit", afterMs: 0, items }],
    };
  },
};

export function schedulesOf(plan: Plan): Schedule[] {
  const focus = plan.scenario?.type;
  const all = focus ? [plan, { ...SCENARIOS[focus](plan, plan.scenario), focus }] : [plan];
  return all.map((one) => (one.cluster ? { ...one, latencyMs: CLUSTER_LATENCY_MS } : one));
}
