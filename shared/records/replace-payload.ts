/** Gives a stored job another payload, and deletes the blob of the one that it had. */
import type { Engine } from "../engine/engine.js";
import type { Job, Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { StorageError } from "../storage/store.js";
import { commit, type Outcome } from "./commit.js";
import { blobsOf, storePayload } from "./values.js";
import { MOST_TRIES } from "./retry.js";

/**
 * As `commit`, with `bytes` stored first and passed to `decide`. `before` is the job as it was when
 * `decide` last changed it.
 *
 * A write whose reply is lost may have landed, and another writer may then have replaced its blob
 * and deleted it. So if the row changes after a try and does not have our blob, we store a new one.
 */
export async function commitPayload(
  engine: Engine,
  queue: Queue,
  found: Snapshot,
  bytes: Uint8Array,
  decide: (job: Job, payload: Job["payload"], now: number) => Job | undefined,
): Promise<Outcome & { before: Job }> {
  const { id } = found.job;
  for (let tries = 0; tries < MOST_TRIES; tries++) {
    const payload = await storePayload(engine, queue, id, bytes);
    let tried: Job | undefined;
    let isOvertaken = false;
    const outcome = await commit(engine, queue, {
      id,
      known: tries === 0 ? found : undefined,
      decide(job, now) {
        const next = job && decide(job, payload, now);
        if (!job || !next) return undefined;
        isOvertaken =
          !!tried && tried.writer !== job.writer && unusedBlobs(job, [payload]).length > 0;
        if (isOvertaken) return undefined;
        tried = job;
        return next;
      },
    });
    const before = tried ?? found.job;
    const unused = outcome.current
      ? unusedBlobs(outcome.current.job, [before.payload, payload])
      : [];
    // If a delete fails, the sweep collects the blob.
    for (const name of unused) await engine.store.blobs.delete(name).catch(() => {});
    if (!isOvertaken) return { ...outcome, before };
  }
  throw new StorageError(`The job ${id} keeps changing.`);
}

/** The blobs of these payloads that the job does not refer to. */
function unusedBlobs(job: Job, payloads: Job["payload"][]): string[] {
  const names = payloads.flatMap((payload) => ("blob" in payload ? payload.blob : []));
  return names.filter((name) => !blobsOf(job).some(({ blob }) => blob === name));
}
