/** Runs one schedule: users and faults, then recovery, then a check that nothing is left over. */
import * as quayside from "./engine.js";
import { checkBacklog } from "./checks/backlog.js";
import { checkAttemptsAreOver, checkSlotsAreFree, checkWorkersAreFree } from "./checks/leaks.js";
import { Ledger } from "./checks/ledger.js";
import { jobIn } from "./checks/structure.js";
import { buildOf, SCHEDULE, TICKS } from "./model/app.js";
import { consume } from "./model/consumer.js";
import { functionsOf, isHeard, startHost } from "./model/host.js";
import { Instance, request } from "./model/instance.js";
import { emptyRetiredQueue, leftBehind } from "./model/mover.js";
import { Users } from "./model/users.js";
import { START, World } from "./model/world.js";
import { ACTIVE_MS, FAULTY_MS, renames, type Plan } from "./plan.js";
import { schedulesOf, type Schedule } from "./scenarios.js";

const MINUTE_MS = 60_000;
const DAY_MS = 24 * 60 * MINUTE_MS;

/** Once faults stop. A killed host hides its messages for ten minutes, and a job may kill it again. */
const RECOVERY_MS = 60 * MINUTE_MS;

/** Throws if a promise is broken. Returns how often each fault and outcome occurred. */
export async function simulate(plan: Plan, trace?: (line: string) => void) {
  const seen: Record<string, number> = {};
  for (const schedule of schedulesOf(plan)) {
    if (schedule.focus) trace?.(`The scenario "${schedule.focus}" begins.`);
    const counts = await runSchedule(schedule, trace);
    for (const event in counts) seen[event] = (seen[event] ?? 0) + counts[event];
  }
  return seen;
}

/** A hash of the plan's whole trace. */
export async function fingerprintOf(plan: Plan) {
  const lines = [];
  await simulate(plan, (line) => lines.push(line));
  return quayside.digest(lines.join("\n"));
}

async function runSchedule(plan: Schedule, trace?: (line: string) => void) {
  const world = new World(plan, trace);
  const ledger = new Ledger(world);
  const users = new Users(world, ledger);
  startInstances(world, "i", buildOf(ledger, "work"));
  startHost(world);
  const phase = async (actor: Promise<unknown>) => {
    world.spawn(actor);
    await world.run();
  };

  await phase(live(world, ledger, users));
  checkAtRest(world, ledger, users);
  if (plan.focus === "backlog") checkBacklog(ledger);
  world.timeLimit = Infinity;
  await phase(checkWorkersAreFree(ledger));
  await phase(cleanUp(world, users));
  await phase(checkNothingLeft(world));
  await phase(checkCounts(world, ledger));
  await phase(checkAttemptsAreOver(world));
  world.count(world.calm ? "schedule without faults" : "schedule with faults");
  if (plan.cluster)
    world.count(`cluster of ${plan.cluster} ${world.calm ? "without" : "with"} faults`);
  return world.seen;
}

function startInstances(world: World, prefix: string, build) {
  const { cluster, instances } = world.plan;
  for (const [role, count] of cluster ? functionsOf(build, cluster) : [[undefined, instances]]) {
    for (let i = 0; i < count; i++)
      world.instances.push(new Instance(world, prefix + i + (role ? `:${role}` : ""), build, role));
  }
}

async function deploy(world: World, ledger: Ledger) {
  const { renames, afterMs, overlapMs } = world.plan.deployment;
  await world.sleep(afterMs);
  world.log(() => "deployment begins");
  const build = buildOf(ledger, renames ? "next" : "work");
  startInstances(world, "d", build);
  await world.sleep(overlapMs);
  world.log(() => "deployment ends");
  for (const instance of world.instances.filter((one) => one.build !== build)) instance.stop();
  world.count(renames ? "rename" : "deployment");
}

function messagesLeft(world: World, prefix = "") {
  const names = world.store.queueNames().filter((name) => name.startsWith(prefix));
  return names.some(
    (name) => isHeard(world, name) && world.store.queue(name).messages().length > 0,
  );
}

async function live(world: World, ledger: Ledger, users: Users) {
  const { plan } = world;
  let over = false;
  if (plan.schedule)
    await request(world, async (engine) => {
      const queue = await quayside.requireQueue(engine, SCHEDULE.queue);
      if (!world.schedulesAtRunTime) return quayside.runSchedules(engine);
      world.count("schedule made at run time");
      await quayside.putSchedule(engine, queue, SCHEDULE.name, { cron: SCHEDULE.cron });
    });
  if (plan.pull) {
    await users.declare();
    for (let i = 0; i < 2; i++) world.spawn(consume(world, ledger, () => over));
  }
  world.started = true;

  const actions = plan.deployment ? [deploy(world, ledger)] : [];
  for (const [i, action] of plan.actions.entries()) {
    if (world.now < START + ACTIVE_MS) await world.sleep(action.afterMs);
    actions.push(users.perform(action, `job${i}`));
  }
  await Promise.all(actions);
  if (!world.calm) {
    await world.sleep(START + FAULTY_MS - 10_000 - world.now);
    await users.sweep();
    // Outwaits the last late write, which might pause a queue again.
    await world.sleep(START + FAULTY_MS + 20_000 - world.now);
    // A tick is noted after its job is made, and a sweep must note it before retention ends.
    if (plan.schedule) await users.sweep();
  }
  for (const queue of ["work", "next", "pull"]) {
    if (ledger.limits.isPaused(queue)) await users.override({ queue, change: { paused: false } });
  }

  let deadline = world.now + RECOVERY_MS;
  const tickOwed = () => plan.schedule && ticksOf(ledger).at(-1) !== TICKS.at(-1);
  const open = () => [...ledger.unfinished(), ...(renames(plan) ? leftBehind(ledger) : [])];
  // Only the sweep tells a parent that its child's queue has been deleted.
  const mayLackChild = () =>
    world.now > deadline - 5 * MINUTE_MS &&
    plan.actions.some(({ type }) => type === "delete") &&
    open().some(({ job }) => job.isSuspended);
  while (open().length > 0 || messagesLeft(world, "inbox") || tickOwed()) {
    world.check(world.now < deadline, "every job ends", open()[0]?.job.id);
    if (renames(plan) && (await emptyRetiredQueue(ledger, users))) {
      // The first sweep repeats what a crash left owed, while retention still keeps what that had made.
      for (const ms of [10 * MINUTE_MS, 1000 * world.settingsOf("next").retentionSeconds]) {
        await world.sleep(ms);
        await users.sweep();
      }
      deadline = world.now + RECOVERY_MS;
    }
    if (!world.calm || mayLackChild()) await users.sweep();
    await world.sleep(world.calm ? 5000 : MINUTE_MS);
    await unblock(ledger, users);
  }
  over = true;
  world.timeLimit = world.now + RECOVERY_MS;
}

/** A dead job holds its order key until an operator steps in. */
async function unblock(ledger: Ledger, users: Users) {
  const blocked = ledger.unfinished().filter(({ job }) => job.blocked);
  for (const queue of new Set(blocked.map((entry) => entry.queue))) {
    const dead = ledger
      .stored()
      .some((entry) => entry.queue === queue && entry.job.state === "dead");
    if (dead) await users.discard({ queue, by: "all" });
  }
}

function ticksOf(ledger: Ledger) {
  const jobs = ledger.copies(({ headers }) => headers?.["quayside-tick"]);
  return jobs.map(({ job }) => Date.parse(job.headers["quayside-tick"])).sort();
}

/** No timer is left, so nothing more can happen without a sweep or a user. */
function checkAtRest(world: World, ledger: Ledger, users: Users) {
  world.check(!messagesLeft(world), "wake-ups die out");
  const texts = new Set(ledger.entries.map(({ text }) => text));
  for (const text of users.sourced) world.check(texts.has(text), "a source loses nothing", text);

  const ticks = ticksOf(ledger);
  const once = ticks.every((tick, i) => TICKS.includes(tick) && tick !== ticks[i - 1]);
  const all = !world.calm || !world.plan.schedule || ticks.length === TICKS.length;
  world.check(once && all, "a schedule makes one job for each tick", ticks.join());
  if (ticks.length > 0) world.count("schedule ticked");
  checkSlotsAreFree(world);
}

async function cleanUp(world: World, users: Users) {
  // A retired queue whose retention was never recorded keeps its jobs until an operator sets one.
  const record = world.store.table.peek("app", "queue|work");
  if (renames(world.plan) && !(record && quayside.decodeRecord(record.fields).lastSettings)) {
    await world.sleep(DAY_MS);
    await users.sweep();
    await users.override({ queue: "work", change: { retentionSeconds: 3600 } });
  }
  const collector = world.store.table.peek("app", "collector");
  const isMidPass = collector && quayside.decodeRecord(collector.fields).cursor !== undefined;
  await world.sleep(2 * DAY_MS);
  await users.sweep();
  // If a page goes while the collector reads it, that job's other blobs are left to the next day's pass.
  // So are all that lie before where a fault had stopped the collector.
  if (!world.seen["page turned"] && !isMidPass) return;
  await world.sleep(DAY_MS + MINUTE_MS);
  await users.sweep();
}

async function checkCounts(world: World, ledger: Ledger) {
  const statuses = await request(world, (engine) =>
    quayside.forEachQueue(engine, (queue) => quayside.queueStatus(engine, queue)),
  );
  for (const { name, counts } of statuses.value) {
    const dead = ledger.stored().filter(({ queue }) => queue === name).length;
    const right = JSON.stringify({ queued: 0, running: 0, done: 0, dead, cancelled: 0 });
    world.check(JSON.stringify(counts) === right, "a quiet queue's counts are exact", name);
  }
}

/** Past retention only dead letters remain, with their own blobs. */
async function checkNothingLeft(world: World) {
  const { table, blobs } = world.store;
  const rows = table.partitions().flatMap((name) => (name[1] === "|" ? table.rows(name) : []));
  const jobs = rows.filter(({ key }) => key.startsWith("job|"));
  const left = jobs.find((row) => jobIn(row).state !== "dead");
  world.check(!left, "retention removes every ended job", left?.key);
  const ids = new Set(jobs.map(jobIn).flatMap(({ id, incarnation }) => [id, incarnation]));
  const orphan = blobs.all().find(({ name }) => !name.split("/").some((part) => ids.has(part)));
  const family = table
    .partitions()
    .find((name) => name.startsWith("family|") && !ids.has(name.split("|")[1]));
  world.check(!family, "nothing about its children outlives a parent", family);
  world.check(!orphan, "no blob outlives its job", orphan?.name);
}
