/** An instance that has come to rest holds nothing any more, as far as users and storage can tell. */
import { decodeRecord, INLINE_BYTES, sendMany, shutDown } from "../engine.js";
import { scriptOf } from "../model/app.js";
import type { World } from "../model/world.js";
import type { Ledger } from "./ledger.js";

/** Longer than any outage, lease or wait for a rate. */
const CALM_MS = 120_000;

export function checkSlotsAreFree(world: World) {
  // The slots of an instance that was shut down may be left to expire.
  if (!world.calm || world.seen.shutdown) return;
  const rows = world.store.table.rows("control|work").filter(({ key }) => key.startsWith("gate"));
  const records = rows.map(({ fields }) => decodeRecord(fields));
  const limiters = records.flatMap((record) => (record.slots ? record : Object.values(record)));
  const areFree = limiters.every(({ slots }) => Object.keys(slots).length === 0);
  world.check(areFree, "no slot leaks");
}

/** One instance that has run jobs gets another, which it can start only if it has kept nothing back. */
export async function checkWorkersAreFree({ world, runs, entries }: Ledger) {
  const past = [...runs.values()].filter(({ instance }) => world.instances.includes(instance));
  const large = past.find(({ entry }) => entry.text.length > INLINE_BYTES);
  const run = large ?? world.pick(past);
  if (!run) return;
  const { instance, entry } = run;
  const queue = entry.queue === "pull" ? instance.build.main : entry.queue;
  const extra = large ? "large" : "instant";
  const data = scriptOf("probe", { script: [], extra });
  const everyone = world.instances.splice(0, Infinity, instance);
  instance.squeeze();
  await world.sleep(CALM_MS);
  await instance.invoke((engine) => sendMany(engine, queue, [{ data, contentType: "text/plain" }]));
  await world.sleep(CALM_MS);
  const { text, job } = entries.at(-1);
  world.check(text === data && job.state === "done", "no worker or memory leaks", instance.name);
  world.count(`${extra} job on an instance at rest`);
  world.instances.splice(0, Infinity, ...everyone);
}

/** A shutdown sends for a sweep if it has attempts that do not end. */
export async function checkAttemptsAreOver(world: World) {
  world.store.onSend((name) => world.check(false, "no attempt leaks", name));
  const started = world.instances.filter(({ hasStarted }) => hasStarted);
  await Promise.all(started.map(({ engine }) => shutDown(engine)));
}
