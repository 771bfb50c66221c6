/**
 * Handlers that wait, by the payload of their job. While they are recorded, a step or a child whose
 * name says "fails", "dies" or "hangs" does so. In the test they all succeed.
 */
import { sleep } from "../../shared/base/clock.js";

const TWO_HOURS = 7200;

/** A wait that ends during the recording, and one that is open at its end. */
const blink = (job) => job.sleep("blink", 1);
const nap = (job) => job.sleep("nap", 100);
const approval = (job, timeoutSeconds?) => job.waitForEvent("approval", { timeoutSeconds });

const child = (job, how, queue = "parts") => job.run("child", queue, `${job.data}: ${how}`);
function children(job, hows, queue = "parts", options = {}) {
  const items = hows.map((how) => ({ data: `${job.data}: ${how}`, ...options }));
  return job.runMany("children", queue, items);
}

/** Refunds if `ship` fails, and then gives the error's message. */
const orRefund = (ship, step) => ship.catch((error) => step("refund").then(() => error.message));

/** Gives the value of `first`, after a wait that makes the handler replay it. */
async function thenNap(job, first) {
  const value = await first;
  await nap(job);
  return value;
}

export const FLOWS = {
  "short sleep": nap,
  "distant sleep": (job) => job.sleep("night", TWO_HOURS),
  event: (job) => approval(job),
  "event with a timeout": (job) => approval(job, TWO_HOURS),
  "event that never comes": (job) => approval(job, TWO_HOURS),
  "event that timed out": (job) => thenNap(job, approval(job, 1)),
  "event that came early": (job) => nap(job).then(() => approval(job)),
  "event that was taken": (job) => thenNap(job, approval(job)),
  "event that has just come": (job) => approval(job),
  "open race": (job) => Promise.race([approval(job), job.sleep("deadline", TWO_HOURS)]),
  "race that a sleep won": (job) => thenNap(job, Promise.race([approval(job), blink(job)])),
  "race that a child lost": (job) => thenNap(job, Promise.race([child(job, "fails"), blink(job)])),

  "one child": (job) => child(job, "fails"),
  "child that is done": (job) => thenNap(job, child(job, "ok")),
  "child of its own": (job) => job.run("child", "flows", "grandparent's child"),
  "grandparent's child": (job) => child(job, "fails"),
  "half reported": (job) => children(job, ["ok", "large result", "dies", "fails", "hangs"]),
  "children without room": (job) => children(job, ["a", "b", "c", "d"], "narrow"),
  "children half sent": (job) => children(job, ["a", "b", "c", "d"]),
  "report owed": (job) => child(job, "ok"),
  "report not counted": (job) => child(job, "ok"),
  "parent not told": (job) => child(job, "ok"),
  "cancelled parent": (job) => children(job, ["a", "b"], "parts", { delay: TWO_HOURS }),
  "moving parent": (job) => child(job, "fails"),

  "caught step": (job, step) => thenNap(job, orRefund(step("ship fails"), step)),
  "caught permanent step": (job, step) => thenNap(job, orRefund(step("ship dies"), step)),
  "caught child": (job, step) => thenNap(job, orRefund(child(job, "dies"), step)),
  // 0.2.0 stores a caught failure only at a wait, and erases it when the attempt fails.
  "failure never stored": (_, step) =>
    orRefund(step("ship fails"), step).then(() => step("mail fails")),
  async "failure erased"(job, step) {
    await orRefund(step("ship fails"), step);
    await blink(job);
    await step("mail fails");
  },
  "died of a child": (job) => child(job, "dies"),
  "redriven parent": (job) => child(job, "dies"),
  "discarded parent": (job) => child(job, "dies"),
  async "threw over its children"(job, step) {
    const outcomes = await children(job, ["ok", "dies"]);
    if (outcomes.some(({ state }) => state === "dead")) await step("check dies");
  },

  "nested steps": (job, step) =>
    thenNap(
      job,
      step("outer", () => step("first").then(() => step("second"))),
    ),
  "nested steps half done": (_, step) =>
    step("outer", () => step("first").then(() => step("second hangs"))),
  "step after a plain await": (job, step, clock) =>
    Promise.all([nap(job), sleep(clock, 10).then(() => step("late"))]),
  async "thirty steps"(job, step) {
    const values = [];
    for (let n = 0; n < 30; n++) values.push(await step(`step ${n}`));
    return thenNap(job, values);
  },
};
