/** A move puts a copy of a job in another queue, and then removes the original. */
import { journalOf, moveOf, type Job } from "../engine.js";
import { renames } from "../plan.js";
import type { Entry, Ledger } from "./ledger.js";
import { inLine, orderIn } from "./structure.js";

/** What a move must not change. */
function essenceOf({ journals }: Ledger, { job, text }: Entry) {
  const { key, orderKey, group, state, expiresAt, contentType, attempt, failures, errors } = job;
  const { entries, events } = journals.of(job);
  const { waits } = journalOf(job);
  // The copy has blobs of its own.
  const journal = JSON.stringify([...entries.values(), ...events.values()], (field, value) =>
    field === "blob" ? undefined : value,
  );
  // A job that waits may be resumed by its move.
  const due = state === "queued" && waits.length === 0 && job.runAt;
  const labels = {
    tenant: job.tenant,
    lane: job.lane,
    debounce: job.debounce,
    key,
    orderKey,
    group,
    expiresAt,
    contentType,
  };
  return JSON.stringify({ ...labels, text, state, due, attempt, failures, errors, journal });
}

export function checkCopy(ledger: Ledger, original: Entry, copy: Entry) {
  const { world } = ledger;
  const { id, state } = original.job;
  const orderKey = inLine(original.job) ? orderIn(original.job) : undefined;
  const check = (holds: unknown, promise: string) => world.check(holds, promise, id);
  check(ledger.asked.has("move") && original.queue === "work", "no job is moved unasked");
  check(!original.copy && !original.removed && copy.queue === "next", "a move makes one copy");
  check(essenceOf(ledger, original) === essenceOf(ledger, copy), "a moved job is as it was");
  const line = ledger
    .lineOf(original)
    .filter((entry) => inLine(entry.job) && !entry.copy)
    .sort((a, b) => a.place - b.place);
  check(orderKey === undefined || line[0] === original, "a move keeps an order key's order");
  original.copy = copy;
  world.count(`moved ${state} job`);
  if (!renames(world.plan)) world.count("move from a paused queue");
  if (orderKey !== undefined && copy.job.blocked) world.count(`moved ${state} follower`);
  if (copy.job.blocked && copy.job.isSuspended) world.count("moved follower in a wait");
  if (ledger.journals.of(copy.job).entries.size > 0) world.count("moved job with steps");
  if (copy.job.undo && state === "queued") world.count("moved job being undone");
  if (copy.job.journal?.pages) world.count("moved job with a page");
}

/** Once its copy exists, an original may only be promoted or removed. */
export function checkOriginal(ledger: Ledger, old: Job, job?: Job) {
  if (!job && moveOf(old)?.at < ledger.world.now) ledger.world.count("abandoned move finished");
  const stays = !job || job.state === old.state;
  ledger.world.check(stays, "a moved job lives on in one queue only", old.id);
}
