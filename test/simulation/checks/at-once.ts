/** What is asked of a job that starts at once, beyond what is asked of every job. */
import { isRunnable } from "../engine.js";
import type { Entry, Ledger } from "./ledger.js";

/** How long an instance trusts that it saw no backlog. */
const TRUSTED_MS = 500;

/** For a job that was stored as claimed. One whose wake-up is lost or late is rightly passed, as by any other job. */
export function checkNoBacklog(ledger: Ledger, { queue, storageName, job }: Entry) {
  const { world } = ledger;
  world.count(job.parent ? "child stored as claimed" : "job stored as claimed");
  const since = world.now - TRUSTED_MS - world.skewMs - 20 * world.plan.latencyMs;
  if (world.caller.late || world.caller.instance.stalledUntil >= since) return;
  const wakeUps = world.store
    .queue(`quayside-${queue}`)
    .messages()
    .filter(({ insertedAt }) => insertedAt < since);
  const passed = ledger.stored().find((other) => {
    const hasWaited = isRunnable(other.job) && Math.max(other.job.runAt, other.changedAt) < since;
    const { id } = other.job;
    const isWoken = () =>
      wakeUps.some(({ text }) => atob(text).includes(id)) && !world.isWokenLate(id, since);
    return other.storageName === storageName && hasWaited && isWoken();
  });
  world.check(!passed, "a job that starts at once passes no backlog", passed?.job.id);
}

/** The log of a request that sends `text` and waits. Each handler logs its run, which shows where it ran. */
export function requestLog({ world, runs }: Ledger, text: string, fits: boolean) {
  const request = { hasReplied: false, warn() {}, log };
  function log(line: string) {
    const run = runs.get(/: runs as (.+)/.exec(line)?.[1]);
    if (!run) return;
    const { entry } = run;
    const { id, interruptions } = entry.job;
    world.count("job ran in a request");
    world.check(fits && !request.hasReplied, "a request outlasts the job that it runs", id);
    world.check(entry.text === text, "a request runs only its own job", id);
    const isFirst = entry.life.starts === 1 && interruptions === 0;
    world.check(isFirst, "a job that has run before never runs in a request", id);
  }
  return request;
}
