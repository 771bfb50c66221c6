/** `job.race`. Once one of its waits has ended it closes the others, so the journal has an outcome for each. */
import { PermanentError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { isForChildren } from "../../model/journal.js";
import type { Call } from "./call.js";
import type { Replay } from "./replay.js";
import { WatchedPromise } from "./watched-promise.js";

interface Rival {
  name: string;
  call: Call;
  promise: WatchedPromise<unknown>;
}

export function race(replay: Replay, waits: Record<string, unknown>): Promise<unknown> {
  let winner: Call | undefined;
  const promise = new WatchedPromise<unknown>({
    onUse: () => rivals.forEach(({ call }) => call.onUse()),
    onFailure: (error, failed) => replay.onFailure(error, failed),
    awaitDelivery: () => replay.top.again(winner?.ended?.position ?? -1),
  });
  const rivals: Rival[] = [];
  const refuse = (why: string): Promise<unknown> => {
    promise.fail(new PermanentError(`job.race ${why}`));
    return promise;
  };
  for (const [name, wait] of Object.entries(Object(waits) as object)) {
    const call = replay.callOf(wait);
    if (!call) {
      const advice = "To put a time limit on a step, give it timeoutSeconds.";
      return refuse(
        `takes only what job.sleep, waitForEvent, run and runMany return, and ${quote(name)} is not that. ${advice}`,
      );
    }
    if (call.race && call.givenAt !== undefined && call.ended?.isClosed) {
      const advice = "Call it anew for each race. To share a deadline, sleep until the same Date.";
      return refuse(`cannot wait for ${quote(name)}, which an earlier race has closed. ${advice}`);
    }
    rivals.push({ name, call, promise: wait as WatchedPromise<unknown> });
  }
  if (rivals.length === 0) return refuse("needs an object with at least one wait.");

  const give = ({ name, call, promise: own }: Rival): void => {
    winner = call;
    void own.observe(
      (value) => promise.resolve({ name, value }),
      (error: unknown) => promise.fail(error),
    );
  };
  function onEnd(): void {
    if (winner) return;
    const ended = rivals.filter(({ call }) => call.givenAt !== undefined && !call.ended?.isClosed);
    const [first] = ended.sort(
      (a, b) => (a.call.ended?.position ?? 0) - (b.call.ended?.position ?? 0),
    );
    if (!first) return;
    const open = rivals.filter(({ call }) => call.givenAt === undefined);
    for (const { call } of open) replay.waits.close(call, first.call.kind === "sleep" || undefined);
    if (open.length > 0) return;
    const best = ended.find(({ call }) => isForChildren(call) && !call.failure) ?? first;
    for (const { call } of ended.filter((rival) => rival !== best)) {
      if (call.failure) call.failure.isHistory = true;
      replay.waits.inbox.giveBack(call);
    }
    give(best);
  }
  for (const { call, promise: own } of rivals) {
    call.race = { promise, onEnd };
    own.markUsed();
  }
  // A wait that was wrongly called has failed already.
  const wrong = rivals.find(({ call }) => call.isRefused);
  if (wrong) give(wrong);
  else onEnd();
  replay.poke();
  return promise;
}
