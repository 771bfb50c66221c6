/** What producers and operators do, and what the answers that they get must mean. */
import * as quayside from "../engine.js";
import { hasNext, renames } from "../plan.js";
import { requestLog } from "../checks/at-once.js";
import type { Ledger } from "../checks/ledger.js";
import type { Choice } from "../checks/rewinds.js";
import { orderIn } from "../checks/structure.js";
import { LEASE_SECONDS, scriptOf, TIMEOUT_SECONDS } from "./app.js";
import { SOURCE } from "./host.js";
import { wakeIdleQueue } from "./idle.js";
import { insist, request } from "./instance.js";
import { moveJobs } from "./mover.js";
import { restart } from "./restarts.js";
import { sendMessages, sendTo } from "./senders.js";
import { EVENT } from "./waits.js";
import { MESSAGE } from "./workflows.js";
import type { World } from "./world.js";

const BULK_JOBS = 60;
const RETRIED_JOBS = 20;

/** By a job's `extra`, the options that its redrive may have. */
const REWINDS: Record<string, Choice[]> = {
  saga: [
    { retrySteps: true },
    { retrySteps: true },
    { from: "pay" },
    { from: "ship" },
    { from: "refund" },
  ],
  loop: [{ from: "open" }, { from: MESSAGE }, { from: "note" }],
};

export class Users {
  /** The text of each message that was put on the source queue. */
  readonly sourced: string[] = [];
  #deletes = 0;

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
  ) {}

  /** `name` is unique to the action. */
  async perform(action, name: string) {
    const { plan } = this.world;
    const queue = { pull: plan.pull, next: hasNext(plan) }[action.queue] ? action.queue : "work";
    this.world.log(() => `user ${name} on ${queue}: ${JSON.stringify(action)}`);
    const reply = await this[action.type]({ ...action, name, queue });
    if (reply?.refusal) this.world.count(`refused: ${reply.refusal}`);
  }

  declare() {
    const declaration = {
      ...this.world.settingsOf("pull"),
      kind: "pull",
      leaseSeconds: LEASE_SECONDS,
    };
    return insist(this.world, 3, async (engine) => {
      await quayside.declareQueue(engine, "pull", declaration);
      await quayside.bind(engine, "events", "pull", ["order.*"]);
    });
  }

  #item(planned, name: string) {
    const { priority, tenant, debounce: seconds, job, group } = planned;
    if (!this.world.plan.turns) return this.#plainItem(planned, name);
    const item = seconds ? { job, group } : planned;
    const debounce = seconds && { key: "d", seconds, maxSeconds: 3 * seconds };
    return { ...this.#plainItem(item, name), priority, tenant, debounce };
  }

  #plainItem({ job, key, reuseKey, orderKey, delay, group, expiresIn }, name: string) {
    const repeats = key !== undefined && !reuseKey;
    return {
      data: repeats ? scriptOf(`key${key}`, this.world.plan.keyed[key]) : scriptOf(name, job),
      contentType: "text/plain",
      key: key === undefined ? undefined : `key${key}`,
      orderKey,
      delay: orderKey ? undefined : delay,
      group,
      expiresAt: expiresIn && new Date(this.world.now + expiresIn * 1000),
    };
  }

  async submit({ name, queue, items: planned, bulk = false, triplets = false }) {
    const { world, ledger } = this;
    const plain = { ...planned[0], key: undefined, job: { script: [], extra: "none" } };
    const instant = { group: plain.group, job: { script: [], extra: "instant" } };
    const added = [
      ...Array(bulk ? BULK_JOBS : 0).fill(plain),
      ...Array(triplets ? 3 : 0).fill(instant),
    ];
    const items = [...planned, ...added].map((item, i) => this.#item(item, `${name}.${i}`));
    const beganAt = world.now;
    const reply = await insist(world, 1 + world.upTo(2), async (engine, { main }) => {
      const target = await quayside.requireQueue(engine, queue === "work" ? main : queue);
      const { jobs } = await quayside.sendMany(engine, target.name, items);
      return jobs.map(({ id, duplicate, error }, i) => {
        if (error) return new quayside.Refusal(error.code, error.detail);
        const entries = ledger.entriesSince(beganAt, target.name, id, items[i].data);
        return { job: entries.at(-1).job, queue: target, duplicate, entries };
      });
    });
    const places = new Map<string, number>();
    reply.value?.forEach((result, i) => {
      if (result instanceof Error) return world.count(`refused: ${result.code}`);
      if (items[i].debounce) return ledger.debounces.accepted(result, items[i].data, beganAt);
      ledger.accepted(result, items[i].data);
      const orderKey = orderIn(items[i]);
      if (result.duplicate || !orderKey) return;
      // A keyed job may have been erased and sent again before the reply, which then fits either.
      const next = result.entries.find(({ place }) => place >= (places.get(orderKey) ?? -1));
      world.check(next, "a batch keeps its own order", result.job.id);
      places.set(orderKey, next?.place);
    });
    return reply;
  }

  run({ name, queue, item: planned, fits }) {
    const { world, ledger } = this;
    const item = this.#item({ ...planned, debounce: undefined }, `${name}.0`);
    return insist(world, 1 + world.upTo(2), async (engine, { main }) => {
      const target = await quayside.requireQueue(engine, queue === "work" ? main : queue);
      const log = requestLog(ledger, item.data, fits);
      const seconds = fits ? TIMEOUT_SECONDS : 1;
      const request = quayside.submissionOf(item);
      try {
        const submitted = await quayside.submitAndRun({ engine, log }, target, request, seconds);
        ledger.accepted(submitted, item.data);
        await submitted.follow();
      } finally {
        log.hasReplied = true;
      }
    });
  }

  async burst({ name, queue, jobs, gapMs, seconds, tenant }) {
    if (!this.world.plan.turns) return;
    const sends = [];
    for (const [i, job] of jobs.entries()) {
      sends.push(
        this.submit({ name: `${name}-${i}`, queue, items: [{ job, tenant, debounce: seconds }] }),
      );
      await this.world.sleep(gapMs);
    }
    await Promise.all(sends);
  }

  async event({ name, state, waitMs }) {
    const { world, ledger } = this;
    await ledger.nextToReach(state, 3000);
    await world.sleep(waitMs);
    const sends = ledger
      .stored()
      .filter(
        ({ text, queue }) =>
          /[ -](event|contest) /.test(text) && queue !== "pull" && queue !== "side",
      )
      .map(async (entry) => {
        if (await sendTo(ledger, entry, EVENT, name)) ledger.waits.eventAccepted(entry, name);
      });
    await Promise.all(sends);
  }

  async loop({ name, script }) {
    await this.submit({ name, queue: "work", items: [{ job: { script, extra: "loop" } }] });
    const entry = this.ledger.entries.find(({ text }) => text.startsWith(`${name}.`));
    if (entry) await sendMessages(this.ledger, entry);
  }

  /** Redrives each dead saga and loop, so that some of its steps run again. */
  async rewind() {
    const { world, ledger } = this;
    const redrives = ledger.stored().map(async ({ job: { id, state }, queue, text }) => {
      const choices = REWINDS[text.split(" ", 3)[2]];
      if (!choices || state !== "dead" || queue === "side") return;
      const choice = world.pick(choices);
      const redriven = ledger.rewinds.asks(id, choice);
      const { value } = await this.manage("redrive", { queue, by: "id", target: id, choice });
      if (value?.count > 0) redriven();
    });
    await Promise.all(redrives);
  }

  /** Each batch is sent once the one before it has been accepted. */
  async backlog({ name, queue, batches, items }) {
    for (let i = 0; i < batches; i++) await this.submit({ name: `${name}-${i}`, queue, items });
  }

  restart({ how }) {
    return restart(this.ledger, how);
  }

  async publish({ name, item: planned }) {
    const { world, ledger } = this;
    const item = { ...this.#item({ ...planned, debounce: undefined }, name), key: name };
    let bound: string;
    const reply = await insist(world, 3, (engine, { main }) => {
      bound = (world.plan.pull ? [main, "pull"] : [main]).sort().join();
      const submission = { ...quayside.submissionOf(item), routingKey: "order.placed" };
      return quayside.publish(engine, "events", submission, { mandatory: true });
    });
    if (!reply.value) return reply;
    const reached = reply.value.map((copy) => ledger.accepted(copy, item.data).queue).join();
    world.check(reached === bound || this.#deletes > 0, "each bound queue gets one copy", reached);
    if (reply.value.length > 1) world.count("fan-out");
  }

  source({ name, job }) {
    const text = scriptOf(name, { ...job, extra: job.extra === "large" ? "none" : job.extra });
    this.sourced.push(text);
    return this.world.store.queue(SOURCE).send(text);
  }

  /** Aims at a job that the action applies to, if there is one, and otherwise at any. */
  #target(queue: string, pick: number, states: string[]) {
    const jobs = this.ledger.stored().filter((entry) => entry.queue === queue);
    const apt = jobs.filter(({ job }) => states.includes(job.state));
    const pool = apt.length > 0 ? apt : jobs;
    return pool[pick % pool.length]?.job.id;
  }

  async race({ state, requests }) {
    const { world, ledger } = this;
    const entry = await ledger.nextToReach(state, 15_000);
    if (!entry) return;
    const target = { queue: entry.queue, by: "id", target: entry.job.id, entry };
    const racers = requests.map(async (type) => {
      await world.sleep(world.upTo(world.pick([1, 4, 30]) * world.plan.latencyMs));
      world.log(() => `user: ${type} ${entry.job.id}`);
      await this[type](target);
    });
    await Promise.all(racers);
  }

  async resubmit({ queue, entry: { text, job } }) {
    const { key, orderKey, group, contentType, tenant } = job;
    const item = { data: text, contentType, key, orderKey, group, ...(tenant && { tenant }) };
    const { value } = await insist(this.world, 2, async (engine) =>
      quayside.submit(
        engine,
        await quayside.requireQueue(engine, queue),
        quayside.submissionOf(item),
      ),
    );
    if (value) this.ledger.accepted(value, text);
  }

  async manage(action, { queue, by, pick = 0, target = undefined, group = "g", choice = {} }) {
    const { world, ledger } = this;
    const id = by === "id" ? (target ?? this.#target(queue, pick, ["dead"])) : "*";
    if (!id) return;
    ledger.asked.add(`${action} ${id}`);
    const selection = { id: { ids: [id] }, group: { group }, all: { all: true } }[by];
    for (let cursor; ;) {
      const reply = await insist(world, 2, async (engine) => {
        if (action === "cancel") ledger.groupCancels.begins(queue, group);
        const found = await quayside.requireQueue(engine, queue);
        return quayside.manageJobs(engine, found, action, { ...selection, ...choice, cursor });
      });
      cursor = reply.value?.cursor;
      if (!cursor) return reply;
    }
  }

  async cancelLine({ name, queue, length, waitMs }) {
    const item = { job: { script: [], extra: "instant" }, orderKey: name, group: name };
    await this.submit({ name, queue, items: Array(length).fill(item) });
    const moving = await this.ledger.nextToReach("running", 5000, name);
    await this.world.sleep(this.world.upTo(waitMs));
    return this.manage("cancel", { queue: moving?.queue ?? queue, by: "group", group: name });
  }

  async move({ requests = [] }) {
    const racing = requests.length > 0 && this.race({ state: "moving", requests });
    return (await Promise.all([this.#move(), racing]))[0];
  }

  async #move() {
    const { world, ledger } = this;
    if (renames(world.plan)) return moveJobs(ledger);
    await this.override({ queue: "work", change: { paused: true } });
    const reply = await moveJobs(ledger);
    await this.override({ queue: "work", change: { paused: false } });
    return reply;
  }

  async cancel(action) {
    if (action.by === "group") return this.manage("cancel", action);
    const { world, ledger } = this;
    const id = action.target ?? this.#target(action.queue, action.pick, ["queued", "running"]);
    if (!id) return;
    ledger.asked.add(`cancel ${id}`);
    const reply = await insist(world, 2, async (engine) =>
      quayside.cancelJob(engine, await quayside.requireQueue(engine, action.queue), id),
    );
    if (reply.value) ledger.undos.cancelled(ledger.entryOf(reply.value.incarnation));
    return reply;
  }

  redrive(action) {
    return this.manage("redrive", action);
  }

  discard(action) {
    return this.manage("discard", action);
  }

  erase({ queue, target }) {
    this.ledger.asked.add(`erase ${target}`);
    return insist(this.world, 2, async (engine) =>
      quayside.eraseJobs(engine, await quayside.requireQueue(engine, queue), { ids: [target] }),
    );
  }

  /** Takes several unfinished jobs, since few are in a back-off at any one time. */
  async retry({ queue }) {
    const jobs = this.ledger.unfinished().filter((entry) => entry.queue === queue);
    const ids = jobs.slice(0, RETRIED_JOBS).map(({ job }) => job.id);
    const reply = await insist(this.world, 2, async (engine) =>
      quayside.retryJobs(engine, await quayside.requireQueue(engine, queue), ids),
    );
    if (reply.value?.count > 0) this.world.count("back-off ended by a retry");
    return reply;
  }

  override({ queue, change }) {
    return insist(this.world, 2, (engine) => quayside.overrideQueue(engine, queue, change));
  }

  idle(details) {
    return wakeIdleQueue(this.ledger, this, details);
  }

  sweep() {
    const { world } = this;
    return request(world, (engine) => quayside.sweep(engine, world.hostLog), undefined, "sweep");
  }

  async delete({ force }) {
    if (!this.world.plan.pull) return;
    this.#deletes++;
    if (force) this.ledger.asked.add("force");
    const reply = await request(this.world, (engine) =>
      quayside.deleteQueue(engine, "pull", force),
    );
    await this.world.sleep(this.world.upTo(3000));
    await this.declare();
    return reply;
  }
}
