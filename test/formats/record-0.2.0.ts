/** The scenes for what 0.2.0 added. They come before and after those in record.ts. */
import { LARGE } from "./app.js";
import { FLOWS } from "./flows.js";
import { advanceTo, call, clock, code, instance, notes, poison, restart, run } from "./recorder.js";
import { store, submit } from "./recorder.js";

const { ids } = notes;
const pause = (queue) => call("PATCH", `/manage/queues/${queue}`, { paused: true });
const isShardOf = (queue: string) => (partition: string) => partition.slice(1) === `|${queue}`;
const isFamily = (partition: string) => partition.startsWith("family|");

/** Makes a call that is never answered. */
async function cutShort(stalls, ...request) {
  restart(stalls);
  void call(...request);
  await clock.advance(50);
}

/** What takes minutes: an upgrade from 0.1.0, a deployment that retires a queue, and sweeps. */
export async function recordEarlier() {
  restart(undefined, { release: "0.1.0" });
  await submit("children", "from 0.1.0", "key=first&orderKey=first");

  restart(undefined, { lastQueue: "oldest-name" });
  await instance.sweep();
  await submit("oldest-name", "retired dies");
  await run("oldest-name");
  await run("children");
  await submit("oldest-name", "retired waits");

  // One tenant's jobs lie in one shard, so each of these instances leaves a counter there.
  await pause("lanes");
  for (let n = 0; n < 9; n++) {
    restart();
    await submit("lanes", `acme ${n}`, "tenant=acme");
    await clock.advance(50);
  }
  await submit("lanes", "low", "priority=low");
  await submit("lanes", "normal");
  await submit("lanes", "high", "priority=high&tenant=globex&key=urgent");
  await submit("lanes", "high and delayed", "priority=high&delay=7200");
  await run("lanes");
  for (const [name, cron] of Object.entries({ nightly: "0 0 * * *", later: "0 2 * * *" }))
    await call("PUT", `/manage/schedules/${name}`, { queue: "parts", cron, data: name });
  await instance.sweep();
  await advanceTo("2025-03-01T23:55:00Z");
  await instance.sweep();
}

export async function recordLater() {
  restart();
  await run("parts");
  await recordLimits();
  await recordWaits();
  await recordGroupCancel();
  await recordMoves();
  await recordInFlight();

  // An instance of 0.1.0 stores a job that no counter has, and that has no row under its key.
  restart(undefined, { release: "0.1.0" });
  await submit("children", "not counted", "key=last&orderKey=last");
  restart();
}

/** Two jobs hold the slots of their tenants, and all those of the shared limit. */
async function recordLimits() {
  await call("PATCH", "/manage/limits/vendor", { concurrency: 2 });
  for (const name of ["acme hangs", "globex hangs", "acme waits", "initech waits"]) {
    await submit("tenants", name, `tenant=${name.split(" ")[0]}`);
    await run("tenants");
  }
  await cutShort(isShardOf("narrow"), "POST", "/queues/narrow/jobs", "never stored");
}

async function recordWaits() {
  const start = async (name, query?) => (await submit("flows", name, query), run("flows"));
  const send = (name, data) =>
    call("POST", `/queues/flows/jobs/${ids[name]}/events/approval`, data);

  restart();
  const apart = /^(report|parent not|children half|grandparent|moving)/;
  for (const name of Object.keys(FLOWS).filter((name) => !apart.test(name)))
    await start(name, name === "child of its own" ? "orderKey=family" : "");
  await send("event that came early", LARGE);
  await send("event that was taken", "yes");
  // The children that found their queue full wait five seconds for other holds.
  await clock.advance(6000);
  for (const queue of ["narrow", "parts", "flows"]) await run(queue);
  await send("race that a sleep won", "too late");

  const stalls = {
    "report owed": isFamily,
    "report not counted": (_, key) => key.startsWith("tally|"),
    "parent not told": isShardOf("flows"),
  };
  for (const [name, stall] of Object.entries(stalls)) {
    restart();
    await start(name);
    restart(stall);
    await run("parts");
  }
  let sent = 0;
  restart((partition) => isShardOf("parts")(partition) && ++sent > 2);
  await start("children half sent");
  await cutShort(isShardOf("parts"), "DELETE", `/queues/flows/jobs/${ids["cancelled parent"]}`);
  const discarded = { ids: [ids["discarded parent"]] };
  await cutShort(isFamily, "POST", "/manage/queues/flows/discard", discarded);
}

/** The cancel has left only its marker when the first job ends, and the second has its turn. */
async function recordGroupCancel() {
  restart();
  for (const n of [0, 1, 2]) await submit("parts", `G${n}`, "orderKey=G&group=unwanted");
  await cutShort(isShardOf("parts"), "POST", "/manage/queues/parts/cancel", { group: "unwanted" });
  restart((_, key) => key === `job|${ids.G1}`);
  await run("parts");
}

/** Each move begins at the shard of its own job, and stops at its first write that `stalls` picks. */
async function recordMoves() {
  const move = (name, stalls) => {
    const cursor = `${5 * parseInt(ids[name][0], 16)}.`;
    return cutShort(stalls, "POST", "/manage/queues/leaving/move", { to: "flows", cursor });
  };
  const atRemoval = () => {
    let writes = 0;
    return (partition) => isShardOf("leaving")(partition) && ++writes > 1;
  };
  const add = async (name, query = "") => (
    restart(),
    submit("leaving", name, `key=${name}&${query}`)
  );

  await add("moving parent");
  await run("leaving");
  await pause("leaving");
  await move("moving parent", isFamily);
  await add("copy is done");
  await move("copy is done", atRemoval());
  restart();
  await run("flows");
  await run("parts");
  await add("copied");
  await move("copied", atRemoval());
  await add("marked");
  await move("marked", isShardOf("flows"));
  await add("head is marked", "orderKey=M");
  await add("not yet marked", "orderKey=M");
  await move("head is marked", atRemoval());
}

async function recordInFlight() {
  restart();
  await submit("parts", "hangs in a shutdown");
  await submit("parts", "postpones");
  await submit("parts", "dies and is edited", "key=edited");
  await run("parts");
  void code.shutDown(instance.engine);
  await clock.advance(50);

  restart();
  await call("PUT", `/manage/queues/parts/jobs/${ids["dies and is edited"]}/payload`, "mended");
  await call("POST", "/manage/queues/parts/rerun", { ids: [ids.G0] });
  await submit("parts", "has a priority", "priority=high");
  await poison("parts");
  for (const [key, seconds] of Object.entries({ soon: 20, distant: 7200 })) {
    for (const n of [1, 2])
      await submit("parts", `${key} v${n}`, `debounceKey=${key}&debounceSeconds=${seconds}`);
  }
  await store.queue("parts-inbox-poison").send("given up");
  await call(
    "POST",
    `/queues/flows/jobs/${ids["event that has just come"]}/events/approval`,
    "yes",
  );
  await call("POST", "/manage/queues/flows/redrive", { ids: [ids["redriven parent"]] });
  notes.newSecret = (await call("POST", "/manage/queues/hook/rotate-secret", {})).secret;

  // A scheduler sends for a successor only under a backlog, which a small recording cannot hold.
  const successor = { task: "pump", queue: "parts", successorOf: "0123456789abcdef" };
  await code.sendWakeUp(
    instance.engine,
    await code.requireQueue(instance.engine, "parts"),
    successor,
  );
}
