/** Runs a program once as ordinary JavaScript, with no engine and no replay. */
import { settle } from "../../../shared/base/manual-clock.js";
import { Failure } from "./programs.js";

/** What a path notes of a call. A failure is marked with "!". */
export const noteOf = ({ id, kind, fails }) =>
  !fails ? id : kind === "event" ? `${id} timed out` : `${id}!`;

/** An effect is the start of a step's function or of a child, with the path that led to it. */
export const effectOf = (id, path) => `${id} after [${path.join(", ")}]`;

/**
 * Calls end one at a time, each once the program can get no further. `choose` is given those that
 * are under way, and picks the next to end.
 */
export async function runPlainly(program, choose) {
  const effects = new Set<string>();
  /** The children that lost a `job.race`, which may start before they are cancelled. */
  const losers = new Set<string>();
  const order: string[] = [];
  const underWay = new Map();
  /** How many calls had ended at each await outside a step. */
  const pausedAt = new Set<number>();

  function begin(call, path, end) {
    underWay.set(call.id, { ...call, path, end });
  }

  function outcome(call, path) {
    const longer = [...path, noteOf(call)];
    if (call.fails && call.kind !== "event") throw new Failure(longer);
    return longer;
  }

  const ending = (call, path) => new Promise((end) => begin(call, path, end));

  const world = {
    forks: [],
    fork(start) {
      const branch = start();
      world.forks.push(branch);
      return branch;
    },
    pause: async () => void pausedAt.add(order.length),
    async call(call, path, inner) {
      if (call.kind === "step") effects.add(effectOf(call.id, path));
      try {
        if (inner) path = await inner();
      } finally {
        await ending(call, path);
      }
      return outcome(call, path);
    },
    async race(calls, path) {
      const winner = await Promise.race(calls.map((call) => ending(call, path).then(() => call)));
      for (const { id } of calls) if (underWay.delete(id)) losers.add(effectOf(id, path));
      return outcome(winner, path);
    },
  };

  let result;
  const running = program.run(world).then((path) => (result = path));
  for (await settle(); underWay.size > 0; await settle()) {
    const { id, kind, path, end } = choose([...underWay.values()]);
    underWay.delete(id);
    order.push(id);
    if (kind === "child") effects.add(effectOf(id, path));
    end();
  }
  await running;
  return { effects, losers, order, pausedAt, result };
}
