/** Declaring queues at run time, and changing the limits of any queue. */
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { digest } from "../base/text.js";
import { token, type Engine } from "../engine/engine.js";
import { resolveQueue } from "../engine/resolve-queue.js";
import { planWebhook } from "../features/webhooks/secrets.js";
import { NOT_WITH_BATCH } from "../model/batch-definition.js";
import type { DeclareReply } from "../model/api.js";
import { checkPrecondition, type Precondition } from "../model/etags.js";
import { settingsOf, storageNameOf, type Queue, type QueueRecord } from "../model/queue.js";
import { QueueName, type Declaration, type Overrides } from "../model/settings.js";
import { sendTake } from "../notify/wake.js";
import { readDocument } from "../records/documents.js";
import { editQueue, queueAddress, readQueue, updateQueue } from "../records/queue-records.js";
import { changeQueue } from "../records/queues.js";
import { holdsJobs } from "../records/retired.js";

export function generateQueueName(engine: Engine): string {
  return `gen-${token(engine, 24)}`;
}

/** Declaring again replaces the options, and keeps the jobs, bindings, overrides and secret. */
export async function declareQueue(
  engine: Engine,
  name: string,
  given: Declaration,
  precondition: Precondition = {},
): Promise<{ created: boolean; reply: DeclareReply }> {
  await checkDeclaration(engine, name, given);
  const webhook = given.kind === "webhook" ? planWebhook(engine, given) : undefined;
  const declaration = webhook?.declaration ?? given;
  const generation = token(engine, 8);
  const revision = token(engine);
  const exclusive = isExclusive(declaration);
  const consumerToken = exclusive ? token(engine, 32) : undefined;

  const record = await editQueue(
    engine,
    name,
    (current): { value: QueueRecord; result: QueueRecord } => {
      const declared = current?.declaration;
      if (declared) checkSameQueue(name, current, declaration);
      const base: QueueRecord = declared
        ? current
        : { generation, consumerDigest: consumerToken && digest(consumerToken) };
      const same = JSON.stringify(declared) === JSON.stringify(declaration);
      const value = {
        ...base,
        declaration,
        lastLimit: engine.app.limits.get(declaration.sharedLimit ?? ""),
        secrets: webhook?.secrets(base.secrets),
        revision: same || !declared ? base.revision : revision,
        usedUntil: Math.max(base.usedUntil ?? 0, engine.clock.now()),
      };
      const etagOf = (stored?: QueueRecord): string | undefined =>
        stored?.declaration && settingsOf(resolveQueue(engine, name, stored) as Queue).etag;
      checkPrecondition(precondition, `the queue "${name}"`, etagOf(current), etagOf(value));
      return { value, result: value };
    },
  );

  const queue = resolveQueue(engine, name, record) as Queue;
  const created = record.generation === generation;
  if (record.revision === revision) await sendTake(engine, queue);
  const shownOnce = created && { consumerToken, secret: webhook?.generated };
  return { created, reply: { ...settingsOf(queue), ...shownOnce } };
}

function isExclusive(declaration: Declaration | undefined): boolean {
  return declaration?.kind === "pull" && declaration.exclusive === true;
}

async function checkDeclaration(
  engine: Engine,
  name: string,
  declared: Declaration,
): Promise<void> {
  checked(z.object({ name: QueueName }), { name });
  if (engine.app.queues.has(name)) {
    throw new Refusal("queue_conflict", `The queue "${name}" is defined in the app's code.`);
  }
  const record = (await readDocument<QueueRecord>(engine, queueAddress(name))) ?? {};
  if (!record.declaration && (await holdsJobs(engine, storageNameOf(name, record)))) {
    await updateQueue(engine, name, (current) =>
      current?.declaration ? undefined : { ...current, retired: true },
    );
    const advice = "Move its jobs to another queue and delete it, or choose another name.";
    throw new Refusal(
      "queue_conflict",
      `The queue "${name}" is retired, and still holds jobs. ${advice}`,
    );
  }
  const { sharedLimit } = declared;
  if (sharedLimit !== undefined && !engine.app.limits.has(sharedLimit)) {
    throw new Refusal(
      "invalid_request",
      `sharedLimit: the app's code defines no limit named "${sharedLimit}".`,
    );
  }
  const hostSeconds = engine.host.timeoutSeconds;
  if (declared.kind === "webhook" && (declared.timeoutSeconds ?? 0) >= hostSeconds) {
    const limit = `the host's functionTimeout of ${hostSeconds} s`;
    throw new Refusal("invalid_request", `timeoutSeconds: must be under ${limit}.`);
  }
  const passed = new Set([name]);
  for (let next = declared.deadLetterQueue; next !== undefined;) {
    if (passed.has(next)) {
      throw new Refusal("invalid_request", `deadLetterQueue: leads back to "${next}".`);
    }
    const target = await readQueue(engine, next);
    if ((!target || target.kind === "retired") && next === declared.deadLetterQueue) {
      throw new Refusal("invalid_request", `deadLetterQueue: there is no queue named "${next}".`);
    }
    passed.add(next);
    next = target?.deadLetterQueue;
  }
}

function checkSameQueue(name: string, current: QueueRecord, declaration: Declaration): void {
  if (current.closing) {
    throw new Refusal("queue_closing", `The queue "${name}" is being deleted. Try again shortly.`);
  }
  const kind = current.declaration?.kind;
  if (kind !== declaration.kind) {
    throw new Refusal("queue_conflict", `The queue "${name}" exists, as a ${kind} queue.`);
  }
  if (isExclusive(current.declaration) !== isExclusive(declaration)) {
    throw new Refusal(
      "queue_conflict",
      `The queue "${name}" exists, and "exclusive" cannot change.`,
    );
  }
}

/** Pauses or resumes a queue, or changes its limits. */
export async function overrideQueue(
  engine: Engine,
  name: string,
  { retentionSeconds, ...change }: Overrides,
  precondition: Precondition = {},
): Promise<Queue> {
  const revision = token(engine);
  const queue = await changeQueue(engine, name, (current) => {
    const { record } = current;
    const changed: QueueRecord = {
      ...record,
      revision,
      overrides: { ...record.overrides, ...change },
    };
    if (change.perTenant && current.batch)
      throw new Refusal("invalid_request", `perTenant: ${NOT_WITH_BATCH.perTenant}.`);
    if (retentionSeconds !== undefined) {
      if (current.kind !== "retired") {
        const detail =
          "retentionSeconds: only a retired queue's can be changed here. Change it where the queue is defined.";
        throw new Refusal("invalid_request", detail);
      }
      const { retentionSeconds: _, ...others } = record.lastSettings ?? {};
      changed.lastSettings = retentionSeconds === null ? others : { ...others, retentionSeconds };
    }
    const [before, after] = [current, resolveQueue(engine, name, changed) as Queue].map(settingsOf);
    checkPrecondition(precondition, `the settings of "${name}"`, before?.etag, after?.etag);
    return changed;
  });
  if (!queue.paused) await sendTake(engine, queue);
  return queue;
}
