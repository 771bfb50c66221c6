/** Runs a program as a job, while its worker crashes and shuts down and its attempts fail. */
import {
  ChildFailed,
  defineQueue,
  PermanentError,
  RetryAfter,
} from "../../../shared/memory/index.js";
import { openSite } from "../site.js";
import { effectOf, noteOf } from "./plain.js";
import { Failure } from "./programs.js";

class Declined extends Error {}

const never = () => new Promise(() => {});
const SETTINGS = { attempts: 50, interruptions: 50, backoffSeconds: 1, leaseSeconds: 60 };
const NO_TIMEOUT = 86_400;

/**
 * `timing.secondOf(call, now)` says when a call ends, in seconds from the start. Each of
 * `timing.cuts` comes `after` so many storage requests or calls from its `second`. With
 * `timing.isStrict`, a handler throws only where that changes no order, and then all of it stops.
 */
export async function runOnEngine(program, timing) {
  const effects = new Set<string>();
  /** What went wrong, besides a difference from the plain run. */
  const faults: string[] = [];
  const trace: string[] = [];
  /** All that has led to an effect or to the end of a wait, and the calls that have given a value. */
  const [actedOn, given] = [new Set(), new Set()];
  const endTimes = new Map();
  /** The step key or the child's id of each call. */
  const keys = new Map();
  /** The calls that have ended in the latest run, in order. */
  let order: string[] = [];
  /** The cuts that are counting down. */
  let [toWorker, toHandler] = [undefined, undefined];
  let runs = 0;
  let shuttingDown;

  const now = () => (site.clock.now() - start) / 1000;
  const log = (line) => trace.push(`${now().toFixed(3).padStart(10)}  ${line}`);
  const at = (second, work) => site.clock.after((second - now()) * 1000, work);

  function noteEffect(id, path, key, owner = id) {
    log(`${id} runs`);
    effects.add(effectOf(id, path));
    for (const note of path) actedOn.add(note);
    if (given.has(id)) faults.push(`${id} ran again after it had given its value.`);
    if (key !== (keys.get(owner) ?? key)) faults.push(`${id} had two keys.`);
    if (!keys.has(owner) && [...keys.values()].includes(key))
      faults.push(`${id} had another's key.`);
    keys.set(owner, key);
  }

  /** A failure comes again until something depends on it. To run it after that would succeed. */
  const failsNow = ({ id, fails }) => fails && !actedOn.has(`${id}!`);

  function endOf(call, jobId) {
    if (endTimes.has(call.id)) return endTimes.get(call.id);
    const second = timing.secondOf(call, now());
    endTimes.set(call.id, second);
    const send = () =>
      parents.sendEvent(jobId, call.name, { id: call.id }, { key: call.id }).catch(log);
    if (call.kind === "event" && !call.fails) at(second, send);
    return second;
  }

  /** The calls of one run. `fail` makes its handler throw. */
  function worldOf(job, fail) {
    const { worker } = site;
    const run = ++runs;
    const ended = (order = []);
    const failed = [];
    let [steps, branches, hasStopped] = [0, 0, false];
    log(`run ${run} begins, in attempt ${job.attempt}`);

    const pause = (seconds, signal?) =>
      new Promise((resolve, reject) => {
        worker.clock.after(seconds * 1000, resolve);
        signal?.addEventListener("abort", () => reject(signal.reason));
      });

    /** The error that is to end this attempt now, if any. */
    function passingFault(kinds) {
      if (!kinds.includes(toHandler?.kind) || toHandler.after-- > 0) return undefined;
      const { kind } = toHandler;
      toHandler = undefined;
      log(`CUT: ${kind}`);
      return Object.assign(kind === "postpone" ? new RetryAfter(1) : new Error("Passing."), {
        isPassing: true,
      });
    }

    function stop(error) {
      hasStopped = timing.isStrict;
      fail(error);
      return never();
    }

    /** Goes on, unless the handler is to throw here. */
    function unlessCut(call, goOn) {
      if (hasStopped) return never();
      // A failure that nothing depends on yet is tried again, and may then come in another order.
      const keepsOrder =
        steps === 0 && (branches === 0 || failed.every((note) => actedOn.has(note)));
      const mayThrow = !call.isInner && (keepsOrder || !timing.isStrict);
      const error = mayThrow && passingFault(["throw", "postpone"]);
      return error ? stop(error) : goOn();
    }

    async function work(call, path, inner, attempt) {
      if (!worker.alive) return never();
      // The uses of a name that fail one after another are tries of one thing.
      noteEffect(call.id, path, job.stepKey(), call.fails ? call.name : call.id);
      if (call.tries && attempt === 1) throw new Error("The first try.");
      // Beside other work, this failure could rightly become history.
      const error = !call.isInner && !call.tries && branches === 0 && passingFault(["fail a step"]);
      if (error) throw error;
      let notes = [];
      try {
        if (inner) notes = (await inner()).slice(path.length);
      } catch (failure) {
        if (!(failure instanceof Failure)) throw failure;
        throw Object.assign(new Declined("inner"), { notes: failure.path.slice(path.length) });
      } finally {
        await pause(endOf(call, job.id) - now(), call.heedsSignal ? job.signal : undefined);
      }
      if (failsNow(call)) throw Object.assign(new Declined(), { notes: [...notes, noteOf(call)] });
      return { id: call.id, notes };
    }

    function begin(call, path, inner?) {
      const { id, kind, name, fails, tries } = call;
      if (kind === "step") {
        const doWork = (given) => work(call, path, inner, given?.attempt);
        const options = tries ? [{ attempts: 2, backoffSeconds: 1 }] : [];
        steps++;
        return job.step(name, doWork, ...options);
      }
      const second = endOf(call, job.id);
      const time = new Date(start + second * 1000);
      if (kind === "sleep") return job.sleep(name, time);
      if (kind === "child") return job.run(name, kids, { id, fails, path }, { runAt: time });
      return job.waitForEvent(name, { timeoutSeconds: fails ? second - now() : undefined });
    }

    function noteEnd(call, path) {
      if (call.kind === "step") steps--;
      else for (const note of path) actedOn.add(note);
      ended.push(call.id);
    }

    function onValue(call, path, value) {
      noteEnd(call, path);
      const isEmpty = call.kind === "sleep" || (call.kind === "event" && call.fails);
      const isRight = isEmpty ? value === undefined : value?.id === call.id;
      const note = !isRight ? `${call.id} gave ${JSON.stringify(value)}` : call.id;
      if (isRight) given.add(call.id);
      log(`run ${run} is given ${note}`);
      const notes = [...(value?.notes ?? []), isRight && isEmpty ? noteOf(call) : note];
      return unlessCut(call, () => [...path, ...notes]);
    }

    function onError(call, path, error) {
      if (error?.isPassing) return stop(error);
      noteEnd(call, path);
      const isRight = error instanceof (call.kind === "step" ? Declined : ChildFailed);
      const notes = isRight ? (error.notes ?? [noteOf(call)]) : [`${call.id} threw ${error}`];
      failed.push(...notes);
      log(`run ${run} is given the failure of ${call.id}${isRight ? "" : `: ${error}`}`);
      return unlessCut(call, () => Promise.reject(new Failure([...path, ...notes])));
    }

    const world = {
      forks: [],
      fork(start) {
        branches++;
        const branch = start();
        world.forks.push(branch);
        return branch;
      },
      pause: (seconds) => (seconds ? pause(seconds) : Promise.resolve()),
      call: (call, path, inner) =>
        unlessCut(call, () =>
          begin(call, path, inner).then(
            (value) => onValue(call, path, value),
            (error) => onError(call, path, error),
          ),
        ),
      race(calls, path) {
        const waits = Object.fromEntries(calls.map((call) => [call.id, begin(call, path)]));
        const named = (text) => calls.find(({ id }) => text.includes(`"${id}"`)) ?? calls[0];
        return job.race(waits).then(
          ({ name, value }) => onValue(named(`"${name}"`), path, value),
          (error) => onError(named(String(error)), path, error),
        );
      },
    };
    return world;
  }

  const kids = defineQueue({
    name: "kids",
    handler({ id, data }) {
      if (site.worker.alive) noteEffect(data.id, data.path, id);
      if (failsNow(data)) throw new PermanentError("No.");
      return { id: data.id };
    },
    ...SETTINGS,
  });
  const parents = defineQueue({
    name: "work",
    handler: (job) =>
      new Promise((resolve, reject) => program.run(worldOf(job, reject)).then(resolve, reject)),
    timeoutSeconds: NO_TIMEOUT,
    ...SETTINGS,
  });

  function cutWorker() {
    const { kind } = toWorker;
    toWorker = undefined;
    if (shuttingDown) return;
    log(`CUT: ${kind}`);
    if (kind === "crash") site.crash();
    else shuttingDown = site.beginShutdown().then(() => (shuttingDown = undefined));
  }

  function arm(cut) {
    if (cut.kind !== "crash" && cut.kind !== "shutdown") return void (toHandler = { ...cut });
    const armed = (toWorker = { ...cut });
    at(now() + 3, () => toWorker === armed && cutWorker());
  }

  const site = openSite([parents, kids], () => toWorker && toWorker.after-- <= 0 && cutWorker());
  const start = site.clock.now();
  for (const cut of timing.cuts) at(cut.second, () => arm(cut));
  const { id } = await parents.send({});

  await site.pass(timing.seconds);
  let job;
  for (let minutes = 0; minutes < 60; minutes++, await site.pass(60)) {
    job = await site.api.job("work", id);
    if (job.state === "done" || job.state === "dead") break;
  }
  return { job, effects, faults, order, trace };
}
