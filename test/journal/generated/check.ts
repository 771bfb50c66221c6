/** Makes the program of a seed, and compares its run on the engine with its plain run. */
import { range } from "../../support/lists.js";
import { seeded } from "../../support/seeded.js";
import { runOnEngine } from "./on-engine.js";
import { runPlainly } from "./plain.js";
import { makeProgram } from "./programs.js";

const HANDLER_CUTS = ["throw", "postpone", "fail a step"];
const CUTS = ["crash", "crash", "shutdown", ...HANDLER_CUTS];

/** The time from one outcome to the next, which is longer if a worker must be replaced in it. */
const [GAP_SECONDS, RECOVERY_SECONDS] = [45, 420];

function cutOf(random, second, kinds = CUTS) {
  const kind = kinds[Math.floor(random() * kinds.length)];
  return { kind, second, after: Math.floor(random() * (HANDLER_CUTS.includes(kind) ? 4 : 12)) };
}

/** The plain run comes first, and picks an order. The engine gets those outcomes far apart. */
async function inPlainOrder(program, random) {
  const plain = await runPlainly(program, (calls) => calls[Math.floor(random() * calls.length)]);
  const [secondOf, cuts] = [new Map(), []];
  let second = 0;
  for (const [ended, id] of [undefined, ...plain.order].entries()) {
    secondOf.set(id, second);
    // A job may be suspended during work outside a step. If that is lost, it goes on only later.
    const kinds = plain.pausedAt.has(ended) ? HANDLER_CUTS : CUTS;
    const cut = random() < 0.3 && cutOf(random, second - 0.001, kinds);
    if (cut) cuts.push(cut);
    second += cut && !HANDLER_CUTS.includes(cut.kind) ? RECOVERY_SECONDS : GAP_SECONDS;
  }
  const timing = {
    secondOf: ({ id }) => secondOf.get(id) ?? second + 86_400,
    ...{ cuts, seconds: second, isStrict: true },
  };
  return { plain, engine: await runOnEngine(program, timing) };
}

/** Outcomes come close together, also while no worker runs. The plain run follows their order. */
async function inEngineOrder(program, random) {
  let second = 0;
  const cuts = range(1 + Math.floor(random() * 5)).map(() =>
    cutOf(random, (second += [0, 1, 4, 20, 130][Math.floor(random() * 5)])),
  );
  const timing = { secondOf: (call, now) => now + call.seconds, cuts, seconds: 30 };
  const engine = await runOnEngine(program, timing);
  // The last run did not see the steps inside stored steps, nor the losers of `job.race`.
  const place = ({ id, isInner }) => (isInner ? 0 : engine.order.indexOf(id) + 1 || Infinity);
  const first = (calls) => calls.reduce((a, b) => (place(b) < place(a) ? b : a));
  const plain = await runPlainly(program, first);
  for (const effect of plain.losers) engine.effects.delete(effect);
  return { engine, plain };
}

export const ORDERS = { plain: inPlainOrder, engine: inEngineOrder };

/** Gives nothing if the job took the plain run's path, or else a report for a person to read. */
export async function check(seed: number, order: keyof typeof ORDERS) {
  const random = seeded(seed * 2 + (order === "plain" ? 0 : 1));
  const program = makeProgram(random, 2 + (seed % 11), order === "engine" || random() < 0.5);
  const { plain, engine } = await ORDERS[order](program, random);
  const { job, trace } = engine;
  const only = (one, other) => [...one.effects].filter((effect) => !other.effects.has(effect));
  // A run that only replays a failure uses an attempt for its `RetryAfter`.
  const planned = /^(Passing|Interrupted|Retry after)/;
  const unplanned = job.errors.filter((error) => !error.try && !planned.test(error.message));
  const faults = [
    ...engine.faults,
    ...only(engine, plain).map((effect) => `Only on the engine: ${effect}`),
    ...only(plain, engine).map((effect) => `Only in the plain run: ${effect}`),
    ...unplanned.map(({ message }) => `An attempt failed: ${message}`),
  ];
  if (job.state !== "done") faults.unshift(`The job is ${job.state}, ${job.reason ?? "unended"}.`);
  else if (`${job.result}` !== `${plain.result}`)
    faults.push(`It returned [${job.result}], and the plain run [${plain.result}].`);
  if (faults.length === 0) return undefined;
  return [
    `Seed ${seed}, in the order of the ${order} run:`,
    program.text,
    `The plain run's calls ended in this order: ${plain.order.join(", ")}`,
    faults.join("\n"),
    trace.slice(0, 150).join("\n"),
  ].join("\n\n");
}
