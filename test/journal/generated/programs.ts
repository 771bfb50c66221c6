/**
 * Makes handlers at random. A piece of one is `{ lines, run }`: its text, and a function that does
 * what the text says. `run(world, path, round)` takes the path of its branch, which lists all that
 * the branch has been given so far, and resolves with a longer one or rejects with a `Failure`.
 * The `world` makes the calls, either as ordinary JavaScript or on the engine.
 */
import { range } from "../../support/lists.js";

export class Failure {
  constructor(readonly path: string[]) {}
}

/** The path that a branch had when it failed. */
function pathOf(error) {
  if (error instanceof Failure) return error.path;
  throw error;
}

const merged = (paths) => [...new Set(paths.flat())];
const indented = (lines) => lines.map((line) => `  ${line}`);
const settledPaths = (ends) => merged(ends.map((end) => end.value ?? pathOf(end.reason)));

const COMBINATORS = {
  all: (branches) => Promise.all(branches).then(merged),
  allSettled: (branches) => Promise.allSettled(branches).then(settledPaths),
  race: (branches) => Promise.race(branches),
  any: (branches) =>
    Promise.any(branches).catch(({ errors }) => {
      throw new Failure(merged(errors.map(pathOf)));
    }),
};

/** A program of about `size` calls. If it `joins`, it waits at its end for the losers of its races. */
export function makeProgram(random: () => number, size: number, joins: boolean) {
  const below = (count) => Math.floor(random() * count);
  const oneOf = (list) => list[below(list.length)];
  let count = 0;

  /** One use of a call. Its `id` is its own, and its `name` may be that of every round. */
  const useOf = (call, { suffix, repeatsNames }) => {
    const id = call.name + suffix;
    return { ...call, id, name: repeatsNames ? call.name : id };
  };

  function callOf(kind, where) {
    const fails = kind !== "sleep" && random() < (where.isCaught ? 0.45 : 0.08);
    const call = { kind, name: `${kind}${++count}`, fails, seconds: oneOf([0, 0.01, 1, 3, 20]) };
    if (kind !== "step") return call;
    const isInner = where.isInStep;
    return { ...call, isInner, heedsSignal: random() < 0.5, tries: !isInner && random() < 0.12 };
  }

  function textOf({ kind, name, fails, tries }) {
    const outcome = !fails ? "" : kind === "event" ? ", times out" : ", fails";
    return `${kind}("${name}"${tries ? ", { attempts: 2 }" : ""}${outcome})`;
  }

  function single(kind, where, inner?) {
    const call = callOf(kind, where);
    const body = inner && indented(inner.lines);
    const lines = inner ? [`${textOf(call)} {`, ...body, "}"] : [textOf(call)];
    // To use a failed step's name again is to retry it, with the outcomes of the steps inside it.
    const needsNewNames = inner && lines.some((line) => line.includes("fails"));
    return {
      lines,
      run(world, path, given) {
        if (world.isOver) return Promise.resolve(path);
        const round = needsNewNames ? { ...given, repeatsNames: false } : given;
        return world.call(useOf(call, round), path, inner && (() => inner.run(world, path, round)));
      },
    };
  }

  const anyWait = () => oneOf(["sleep", "event", "child"]);
  const anyCall = (where) => single(where.isInStep || random() < 0.6 ? "step" : anyWait(), where);

  function sequence(pieces) {
    return {
      lines: pieces.flatMap(({ lines }) => lines),
      async run(world, path, round) {
        for (const piece of pieces) path = await piece.run(world, path, round);
        return path;
      },
    };
  }

  const MAKERS = {
    /** It is always on the way to a call. Nothing could replay a race that such an await ends. */
    plainAwait(_, where) {
      const seconds = oneOf([0, 0.005, 0.5]);
      const wait = {
        lines: [`await ${seconds} s outside any step`],
        run: (world, path) => world.pause(seconds).then(() => path),
      };
      return sequence([wait, anyCall(where)]);
    },

    nested: (size, where) => single("step", where, block(size - 1, { ...where, isInStep: true })),

    tryCatch(size, where) {
      const tried = block(Math.ceil(size / 2), { ...where, isCaught: true });
      const caught = random() < 0.25 ? sequence([]) : block(size >> 1, where);
      return {
        lines: ["try {", ...indented(tried.lines), "} catch {", ...indented(caught.lines), "}"],
        async run(world, path, round) {
          try {
            return await tried.run(world, path, round);
          } catch (error) {
            return caught.run(world, pathOf(error), round);
          }
        },
      };
    },

    branch(size, where) {
      const [odd, even] = [block(size >> 1, where), block(size >> 1, where)];
      const isOdd = (path) => Buffer.from(path.join()).reduce((sum, byte) => sum + byte, 0) % 2;
      return {
        lines: [
          ...["if (the path's bytes have an odd sum) {", ...indented(odd.lines)],
          ...["} else {", ...indented(even.lines), "}"],
        ],
        run: (world, path, round) => (isOdd(path) ? odd : even).run(world, path, round),
      };
    },

    /** Names repeat only where a wait ends each round, and no branch outlives its round. */
    loop(size, where) {
      const rounds = 2 + below(2);
      const repeatsNames = !where.isInStep && random() < 0.6;
      const inner = { ...where, isInLoop: true, isTidy: where.isTidy || repeatsNames };
      const work = block(size >> 1, inner);
      const body = repeatsNames ? sequence([work, single(anyWait(), inner)]) : work;
      const title = `${rounds} rounds with ${repeatsNames ? "the same" : "new"} names {`;
      const inRound = (n) => ({
        lines: [],
        run: (world, path) => body.run(world, path, { suffix: `.${n}`, repeatsNames }),
      });
      const { run } = sequence(range(rounds).map(inRound));
      return { lines: [title, ...indented(body.lines), "}"], run };
    },

    parallel(size, where) {
      const isTidy = where.isTidy || where.isInStep;
      const kind = isTidy ? "allSettled" : oneOf(["all", "allSettled", "race", "race", "any"]);
      const width = size > 3 ? 2 + below(2) : 2;
      const inner = { ...where, isCaught: where.isCaught || kind !== "all" };
      const branches = range(width).map(() => block(Math.floor(size / width), inner));
      const lines = branches.flatMap(({ lines }) =>
        lines.length === 1 ? [`${lines[0]},`] : ["async {", ...indented(lines), "},"],
      );
      return {
        lines: [`Promise.${kind}([`, ...indented(lines), "])"],
        run: (world, path, round) =>
          COMBINATORS[kind](branches.map(({ run }) => world.fork(() => run(world, path, round)))),
      };
    },

    /** Its names never repeat, since the event of a loser would go to the next round. */
    jobRace(_, where) {
      const calls = range(2 + below(2)).map(() => callOf(anyWait(), where));
      return {
        lines: [`job.race({ ${calls.map(textOf).join(", ")} })`],
        run(world, path, { suffix }) {
          const uses = calls.map((call) => useOf(call, { suffix, repeatsNames: false }));
          return world.isOver ? Promise.resolve(path) : world.race(uses, path);
        },
      };
    },
  };

  function piece(size, where) {
    if (size <= 1) return random() < 0.2 ? MAKERS.plainAwait(1, where) : anyCall(where);
    const kinds = ["tryCatch", "tryCatch", "parallel", "parallel", "parallel", "nested", "branch"];
    if (!where.isInLoop) kinds.push("loop");
    if (!where.isInStep && size <= 3) kinds.push("jobRace", "jobRace");
    return MAKERS[oneOf(kinds)](size, where);
  }

  function block(size, where) {
    const pieces = [];
    for (let left = Math.max(size, 1); left > 0;) {
      const share = 1 + below(left);
      pieces.push(piece(share, where));
      left -= share;
    }
    return pieces.length === 1 ? pieces[0] : sequence(pieces);
  }

  const main = sequence([block(size, {}), anyCall({})]);
  return {
    text: [...main.lines, ...(joins ? ["wait for every branch"] : [])].join("\n"),
    /** Resolves with the path, also after a failure that nothing caught. */
    async run(world) {
      const path = await main.run(world, [], { suffix: "" }).catch(pathOf);
      const paths = [path];
      if (joins) {
        // A branch may fork again while this waits.
        for (let seen = 0; seen < world.forks.length;)
          await Promise.allSettled(world.forks.slice(seen, (seen = world.forks.length)));
        paths.push(settledPaths(await Promise.allSettled(world.forks)).sort());
      }
      world.isOver = true;
      return merged(paths);
    },
  };
}
