/**
 * Computes a month's bill on Flex Consumption. It measures nothing.
 *
 * The requests of lone jobs in the bare app are from this benchmark. So are Quayside's, though those
 * in bulk and in the sweep are above what it now measures. The CPU in bulk, which stands for memory time,
 * and the other requests were measured once on the real Functions host and Azurite, with an earlier version.
 * The prices are second-hand, and the free units are probably for a whole subscription. An app that has
 * scaled to zero polls less than is assumed.
 */
import { dollars, figure } from "./report.js";

const DAYS = 30;
const MINUTES = DAYS * 24 * 60;
const GB = 1e9;

/** The price of a unit in US dollars, and the units that a subscription has free each month. */
const GB_SECONDS = [0.000026, 100_000];
const EXECUTIONS = [0.4e-6, 250_000];
const LOG_GB = [2.3, 5];
const STORED_GB = [0.045, 0];

/** The one alert rule, evaluated every five minutes. An open alert is a time series, and one is included. */
export const alertsBill = (openAlerts: number) => 1.5 + 0.15 * Math.max(0, openAlerts - 1);

/** The log record of one execution, and a sweep's lines. */
const EXECUTION_BYTES = 900;
const SWEEP_BYTES = 1700;
/** Executions are sampled down to this many a second on an instance. */
const SAMPLED = 5;
const ROW_BYTES = 1200;

/** For one job: its storage requests, executions, and in bulk the CPU of host and worker. */
const APPS = {
  bare: {
    lone: { queue: 3.1, table: 0, executions: 2 },
    bulk: { queue: 2.06, table: 0, executions: 1, cpuMs: 1.5 },
    polledQueues: 1,
  },
  Quayside: {
    lone: { queue: 3.1, table: 5, executions: 2 },
    bulk: { queue: 0.09, table: 0.23, executions: 1 / 32, cpuMs: 0.9 },
    polledQueues: 4,
  },
  // Only the sum of its requests was measured, so half are taken to be of each kind.
  "Durable Functions": {
    lone: { queue: 9.1, table: 9.1, executions: 4 },
    bulk: { queue: 3.15, table: 3.15, executions: 1, cpuMs: 12.9 },
    polledQueues: 0,
  },
};

/** The sweep's table requests in a minute. */
const SWEEP = { idle: 14, active: 140 };

export const WORKLOADS = {
  "100 lone jobs a day": { kind: "lone", jobs: 100 * DAYS, activeMinutes: 300 * DAYS },
  "a lone job every 5 s": { kind: "lone", jobs: 12 * MINUTES, activeMinutes: MINUTES },
  "100,000 jobs each night": { kind: "bulk", jobs: 100_000 * DAYS, activeMinutes: 10 * DAYS },
};

/** `free` is the part of the subscription's free units that its other apps leave. */
export function billOf(name: string, { kind, jobs, activeMinutes }, instanceGb: number, free = 1) {
  const priced = (units: number, [price, grant]: number[]) =>
    Math.max(0, units - grant * free) * price;
  const { [kind]: job, polledQueues } = APPS[name];
  const isOurs = name === "Quayside";
  const sweeps = isOurs ? MINUTES : 0;
  // An instance is billed for at least a second, and a lone job passes through two.
  const seconds = kind === "lone" ? 2 * jobs : (jobs * job.cpuMs) / 1000;
  const executions = jobs * job.executions;
  const logged = Math.min(executions, SAMPLED * seconds);
  const sweepReads = isOurs ? SWEEP.idle * MINUTES + SWEEP.active * activeMinutes : 0;
  const requests = {
    table: jobs * job.table + sweepReads,
    queue: jobs * job.queue + polledQueues * 30 * MINUTES,
  };
  const storedGb = isOurs ? (jobs * (7 / DAYS) * ROW_BYTES) / GB : 0;
  return {
    "memory time": priced((seconds + sweeps) * instanceGb, GB_SECONDS),
    executions: priced(executions + sweeps, EXECUTIONS),
    storage: dollars(requests, 1) + priced(storedGb, STORED_GB),
    logs: priced((logged * EXECUTION_BYTES + sweeps * SWEEP_BYTES) / GB, LOG_GB),
  };
}

export const totalOf = (parts: object) => Object.values(parts).reduce((sum, part) => sum + part);

export async function bill() {
  for (const [title, workload] of Object.entries(WORKLOADS)) {
    console.log(`  ${title}`);
    for (const name of Object.keys(APPS)) {
      const parts = billOf(name, workload, 2);
      for (const [part, cost] of Object.entries(parts)) figure(`${name}: ${part}, $`, cost);
      figure(`${name}: in all, $`, totalOf(parts));
      figure(`${name}: in all with nothing free, $`, totalOf(billOf(name, workload, 2, 0)));
      if (workload.kind === "lone")
        figure(`${name}: in all at 512 MB, $`, totalOf(billOf(name, workload, 0.5)));
    }
  }
  for (const open of [1, 3, 20])
    figure(`Quayside's alerts, on top, with ${open} open all month, $`, alertsBill(open));
}
