/** A queue falls idle, and is then given a job that only the sweep can bring to its end. */
import type { Ledger } from "../checks/ledger.js";
import { decodeRecord, hasEnded, NEARLY_DUE_MS, sendMany } from "../engine.js";
import { LEASE_SECONDS, scriptOf } from "./app.js";
import { HOST } from "./instance.js";
import type { Users } from "./users.js";

const MINUTE_MS = 60_000;
const DELAY_SECONDS = 420;
const POLLS_MS = 5 * HOST.pollingSeconds * 1000;

/** The times that the docs give, from the submit or from when the job is due. */
const WITHIN_MS = {
  "lost wake-up": 2 * MINUTE_MS + POLLS_MS,
  "killed worker": LEASE_SECONDS * 1000 + MINUTE_MS + 2 * POLLS_MS,
  "distant job": 3000,
};

/** `gapMs` puts the job anywhere in the life of a mark that an earlier job made, or past it. */
export async function wakeIdleQueue(ledger: Ledger, users: Users, { mishap, gapMs, phaseMs }) {
  const { world } = ledger;
  let isOver = false;
  const sweeping = (async () => {
    for (await world.sleep(1000 + phaseMs); !isOver; await world.sleep(MINUTE_MS))
      await users.sweep();
  })();
  await world.sleep(2 * MINUTE_MS);
  const documentOf = (key: string) => decodeRecord(world.store.table.peek("app", key).fields);
  const writer = world.pick(world.instances.filter(({ role = "http" }) => role === "http"));
  const submit = async (name: string, script: string[], delay?: number) => {
    const data = scriptOf(name, { script, extra: script.length === 0 ? "instant" : "none" });
    await writer.invoke((engine) =>
      sendMany(engine, "work", [{ data, contentType: "text/plain", delay }]),
    );
    return ledger.entries.at(-1);
  };
  await submit("early", []);
  await world.sleep(gapMs);
  const isSkewed = world.skewMs > LEASE_SECONDS * 1000;
  if (gapMs >= 3 * MINUTE_MS && !isSkewed) {
    const isIdle = documentOf("idle|work").mark === documentOf("active|work").token;
    world.check(isIdle, "a queue is idle three minutes after its last write");
    world.count("queue fell idle");
  }

  const wakeUps = world.store.queue("quayside-work");
  const isLost = mishap === "lost wake-up";
  const unlisten = world.store.onSend((_, message) => {
    if (isLost) void wakeUps.delete(message);
  });
  const delay = mishap === "distant job" ? DELAY_SECONDS : undefined;
  const script = mishap === "killed worker" ? ["kill"] : [];
  const dueAt = world.now + 1000 * (delay ?? 0);
  const entry = await submit("late", script, delay);
  unlisten();
  if (delay) {
    await world.sleep(dueAt - NEARLY_DUE_MS - world.skewMs - 1000 - world.now);
    world.check(wakeUps.messages().length === 0, "a distant job has no message", entry.job.id);
  }
  const withinMs = isSkewed ? 60 * MINUTE_MS : WITHIN_MS[mishap];
  const deadline = dueAt + withinMs + 2 * world.skewMs;
  while (!hasEnded(entry.job) && world.now < deadline)
    await world.sleep(Math.min(30_000, deadline - world.now));
  world.check(hasEnded(entry.job), `an idle queue recovers in time from a ${mishap}`, entry.job.id);
  world.count(`${mishap} in an idle queue`);
  isOver = true;
  await sweeping;
}
