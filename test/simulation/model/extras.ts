/** What a handler may do before it follows its script: steps, sends and progress. */
import type { Ledger, Run } from "../checks/ledger.js";
import { INLINE_BYTES, type JobContext, type Place } from "../engine.js";
import type { Instance } from "./instance.js";

export const PADDING = ".".repeat(INLINE_BYTES);
const TEXT = { contentType: "text/plain" };

/** A value that names the run that made it. */
export function valueOf(run: Run, extra?: string) {
  return `${run.holder} ${extra === "large" ? PADDING : ""}`;
}

export function pause(instance: Instance, ms: number, signal?: AbortSignal) {
  return new Promise<void>((resolve, reject) => {
    signal?.throwIfAborted();
    const cancel = instance.after(ms, resolve);
    signal?.addEventListener("abort", () => (cancel(), reject(signal.reason)));
  });
}

/** Like an HTTP client's response: it has methods, and refers to itself. */
class Connection {
  readonly self = this;
  readonly close = () => {};
}

/** A step whose work succeeds after `ms`, and goes on if the attempt is aborted, as a payment would. */
export async function doStep(
  { steps }: Ledger,
  job: JobContext,
  run: Run,
  place: Place,
  value: unknown,
  ms = 0,
  effect?: () => void,
) {
  const work = async () => {
    steps.works(run, place, value);
    effect?.();
    if (ms > 0) await pause(run.instance, ms);
    return value;
  };
  const stored = await job.step(place.name, work);
  if (!(value instanceof Connection)) steps.returned(run, place, stored);
}

export async function doExtra(ledger: Ledger, job: JobContext, run: Run, extra: string) {
  const { world, steps } = ledger;
  const { instance, entry, holder } = run;
  const step = (name: string, value: unknown, ms = 0) =>
    doStep(ledger, job, run, { name }, value, ms);
  const charge = () => step("charge", holder, world.pick([10, 500, 4000]));

  /** It fails in the job's first run. */
  const reserve = () =>
    job.step("reserve", async () => {
      const fails = entry.life.starts === 1;
      await pause(instance, world.pick([0, 200]));
      if (!fails) return;
      run.threw = run.stepFailed = true;
      throw holder;
    });

  async function send() {
    const text = steps.listOf(run, 1)[0];
    steps.sent(run, [(await job.send("send", "side", text, TEXT)).id]);
  }

  switch (extra) {
    case "step":
    case "large":
      return step("step", valueOf(run, extra));
    case "rich":
      return step("rich", {
        holder,
        at: new Date(world.now),
        seen: new Map([[1, new Set(["a"])]]),
        bytes: Uint8Array.of(0, 255),
      });
    case "unstorable":
      return step("unstorable", new Connection());
    case "parallel":
      return Promise.all([charge(), reserve()]);
    case "unawaited": {
      const started = [charge(), send()];
      // Only the model's own promises are guarded. Nothing looks at the one that `reserve` gives.
      for (const promise of started) promise.catch(() => {});
      run.owes = ["charge", "send"];
      return void reserve();
    }
    case "send":
      return send();
    case "many": {
      const items = steps.listOf(run, 2 + world.upTo(3)).map((data) => ({ data, ...TEXT }));
      return steps.sent(run, (await job.sendMany("send", "side", items)).ids);
    }
    case "progress":
      return job.progress(holder);
  }
}
