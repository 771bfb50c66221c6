/**
 * A Vitest reporter, for Linux only. It prints each test file's CPU seconds: those of its worker,
 * of what that starts, and of its Azurite. It samples, so it misses the last moment of each process.
 */
import { readdirSync, readFileSync } from "node:fs";

/** A process and all that descend from it. `name-worker.ts` puts a test file in a worker's title. */
function* family(pid: number, above = "(Vitest and its set-up)") {
  try {
    const read = (name: string) => readFileSync(`/proc/${pid}/${name}`, "utf8");
    const [user, system] = read("stat").split(") ").at(-1)!.split(" ").slice(11);
    const [, worker, file = above] = /^test (\d+) ([^\0]+)/.exec(read("cmdline")) ?? [];
    yield { pid, worker, file, seconds: (+user + +system) / 100 };
    for (const thread of readdirSync(`/proc/${pid}/task`))
      for (const child of read(`task/${thread}/children`).match(/\d+/g) ?? [])
        yield* family(+child, file);
  } catch {
    // It has just ended.
  }
}

export default class CpuReporter {
  readonly #seen = new Map<number, number>();
  readonly #totals = new Map<string, number>();

  onInit(vitest) {
    setInterval(() => this.#sample(vitest.getProvidedContext().azurites?.pids ?? []), 400).unref();
  }

  #sample(azurites: number[]) {
    const all = [...family(process.pid)];
    for (const { pid, file, seconds } of all) {
      const user = all.find(({ worker }) => azurites[worker % azurites.length] === pid);
      const name = user?.file ?? file;
      this.#totals.set(name, (this.#totals.get(name) ?? 0) + seconds - (this.#seen.get(pid) ?? 0));
      this.#seen.set(pid, seconds);
    }
  }

  onTestRunEnd() {
    const rows = [...this.#totals].sort((a, b) => a[1] - b[1]);
    rows.push(["in all", rows.reduce((sum, [, seconds]) => sum + seconds, 0)]);
    for (const [file, seconds] of rows) console.log(`${seconds.toFixed(1).padStart(7)} s  ${file}`);
  }
}
