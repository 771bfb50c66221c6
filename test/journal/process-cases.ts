/** A process for `processes.test.ts`. It is sent the name of a case, and answers with its result. */
import { defineQueue } from "../../shared/memory/index.js";
import { range } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";

class PaymentError extends RangeError {}
class CardDeclined extends PaymentError {}
class Fraud extends PaymentError {}

function appOf(handler) {
  const work = defineQueue({ name: "work", handler });
  const app = memoryApp({ queues: [work] });
  app.listen();
  const settled = async () => (await app.clock.advance(60_000), work.get({ key: "k" }));
  return { work, app, settled };
}

async function chargeAndWait(job) {
  const charge = () => Promise.reject(new CardDeclined(`Declined in ${process.pid}.`));
  const error = await job.step("charge", charge).catch((caught) => caught);
  await job.waitForEvent("go");
  const classes = { Error, RangeError, TypeError, PaymentError, CardDeclined, Fraud };
  return [error.message, Object.keys(classes).filter((name) => error instanceof classes[name])];
}

async function refusalOf(handler) {
  const { work, settled } = appOf(handler);
  await work.send({}, { key: "k" });
  const { state, errors } = await settled();
  return { state, errors, peakMb: process.resourceUsage().maxRSS / 1024 };
}

const CASES = {
  /** Gives a copy of the table, with a job that has caught an error and waits. */
  async decline() {
    const { work, app, settled } = appOf(chargeAndWait);
    await work.send({}, { key: "k" });
    await settled();
    const { table } = app.store;
    return table.partitions().map((partition) => [partition, table.rows(partition)]);
  },

  /** Resumes the job in such a copy. */
  async resume(copy) {
    const { work, app, settled } = appOf(chargeAndWait);
    for (const [partition, rows] of copy)
      await app.store.table.commit(
        partition,
        rows.map((row) => ({ type: "insert", ...row })),
      );
    await work.sendEvent({ key: "k" }, "go");
    return (await settled()).result;
  },

  manySteps: () =>
    refusalOf((job) => Promise.all(range(100_000).map((n) => job.step(`${n}`, () => n)))),

  largeChildren: () =>
    refusalOf((job) => job.runMany("all", "work", Array(1000).fill({ data: "x".repeat(2 ** 20) }))),
};

process.once("message", async ({ name, input }) =>
  process.send(await CASES[name](input), () => process.exit()),
);
