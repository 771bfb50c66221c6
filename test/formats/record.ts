/**
 * Has a real release write its recording: `npx tsx test/formats/record.ts 0.2.0`. It runs an app on a
 * manual clock, and stops it in the middle of everything that can be left half done.
 */
import { PAYLOADS } from "./app.js";
import { recordEarlier, recordLater } from "./record-0.2.0.js";
import { advanceTo, call, clock, code, instance, notes, poison, restart, run } from "./recorder.js";
import { store, submit, submitPack, take, version } from "./recorder.js";
import { writeRecording } from "./recording.js";

if (version !== "0.1.0") await recordEarlier();
await advanceTo("2025-03-01T23:59:30Z");

// Work that ends before the upgrade.
restart();
await instance.sweep();
await submit("plain", "done", "key=order-1");
await submit("plain", "large result");
await submitPack("plain", "done in a pack", 3);
await submit("plain", "dies", "key=order-2&group=import");
await run("plain");
await call("DELETE", `/queues/plain/jobs/${await submit("plain", "cancelled", "key=order-3")}`);
await store.queue("quayside-quayside").send("no wake-up");
await instance.triggers.get("quayside-quayside")((await take("quayside"))[0]);

// Queues declared at run time.
const declare = (name, settings) => call("PUT", `/manage/queues/${name}`, settings);
notes.consumer = (
  await declare("pulled", { kind: "pull", exclusive: true, attempts: 7 })
).consumerToken;
notes.secret = (await declare("hook", { kind: "webhook", url: "https://shop.invalid/in" })).secret;
await call("PATCH", "/manage/queues/hook", { paused: true });
await submit("hook", "for the hook");
await call("PUT", "/manage/topics/events/bindings/pulled", { patterns: ["order.*"] });
await call("PUT", "/manage/topics/events/bindings/plain", { patterns: ["#.paid"] });
await submit("pulled", "leased");
const lease = [{ leaseSeconds: 3600 }, { "quayside-consumer": notes.consumer }];
notes.receipt = (await call("POST", "/consume/pulled/receive", ...lease)).jobs[0].receipt;
await submit("pulled", "not yet leased");

// The queue that the upgrade takes out of the code.
await submit("old-name", "old done");
await submit("old-name", "old dies", "key=old-1");
await submit("old-name", "old fails", "orderKey=account");
await run("old-name");
await run("children");
for (const n of [1, 2]) await submit("old-name", `old follower ${n}`, "orderKey=account");
await submit("old-name", "old large", "key=old-2", PAYLOADS.large);
await submit("old-name", "old delayed", "delay=7200");

// Midnight passes. One schedule makes its job, but stops before it notes the tick.
await advanceTo("2025-03-02T00:01:00Z");
restart((_, key) => key === "schedule|unnoted");
void code.runSchedules(instance.engine);
await clock.advance(50);

// A due job whose wake-up is lost, and a sweep that has seen it once.
await submit("plain", "wake-up lost");
await take("plain");
void instance.sweep();
await clock.advance(50);

// One queue is deleted but not yet purged. The delete of another stops half way.
restart();
for (const name of ["deleted", "half-deleted"]) await declare(name, { kind: "pull" });
await submit("deleted", "in a deleted queue", "", PAYLOADS.large);
await submit("half-deleted", "in a half-deleted queue");
await Promise.all([call("DELETE", "/manage/queues/deleted?force=true"), clock.advance(3000)]);
restart((_, key) => key.startsWith("remains|"));
void call("DELETE", "/manage/queues/half-deleted?force=true");
await clock.advance(3000);

// Two hand-overs stop: one before its copy is made, and one after.
restart((partition) => partition.endsWith("|morgue"));
await submit("fragile", "dies before its copy");
await run("fragile");
let writes = 0;
restart((partition) => partition.endsWith("|fragile") && ++writes > 3);
await submit("fragile", "dies after its copy");
await run("fragile");

// A `job.sendMany` stops when two of its four jobs are stored.
let parts = 0;
restart((partition) => partition.endsWith("|children") && ++parts > 2);
await submit("fan-out", "parent");
await run("fan-out");

// Jobs that are running, or wait for a retry.
restart();
await submit("steps", "fails after its steps");
await submit("steps", "hangs after its steps");
await run("steps");
await submitPack("plain", "hangs in a pack", 2);
await run("plain");
await submit("limited", "hangs in the slot");
await run("limited");
await submit("limited", "waits for the slot");
await run("limited");
await call("PATCH", "/manage/queues/limited", { rate: { limit: 50, perSeconds: 1 } });
await call("PATCH", "/manage/queues/paused", { paused: true });
await submit("paused", "parked");
await run("paused");

// Order keys whose first jobs are running, dead, and cancelled while running.
for (const [line, head] of Object.entries({ A: "hangs", B: "dies", C: "hangs" })) {
  for (const name of [`0 ${head}`, "1", "2"]) {
    await submit("ordered", line + name, `orderKey=${line}`);
  }
}
await run("ordered");
await call("DELETE", `/queues/ordered/jobs/${notes.ids["C0 hangs"]}`);

// Jobs whose wake-ups are on their way. The host has moved the first to the poison queue.
await submit("plain", "wake-up poisoned");
await poison("plain");
for (const [name, payload] of Object.entries(PAYLOADS)) await submit("plain", name, "", payload);
await submitPack("plain", "waits in a pack", 3);
await call("DELETE", `/queues/plain/jobs/${notes.ids["waits in a pack 1"]}`);
await submit("plain", "in an hour", "delay=3600");
await submit("plain", "in ten days", "delay=864000");
await submit("plain", "expires", "delay=3600&expiresAt=2025-03-02T00:30:00Z");

// A source's message has become a job, but is still on its queue. Another has not been read.
for (const text of ["read once", "unread"]) await store.queue("inbox").send(text);
await instance.triggers.get("inbox")(store.queue("inbox").messages()[0]);

if (version !== "0.1.0") await recordLater();

// These two continue work on thousands of jobs, which a small recording cannot hold.
const { engine } = instance;
await code.sendWakeUp(engine, undefined, { task: "sweep" });
const rest = { task: "pump", queue: "children", shard: 3, after: "queued|000000000000000" };
await code.sendWakeUp(engine, await code.requireQueue(engine, "children"), rest);

code.countRequest(engine, "table");
await code.flushCounters(engine);
writeRecording(version, store, { now: clock.now(), notes });
