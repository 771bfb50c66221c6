/** Each recording holds all that its release can store, so that the upgrade is tested on all of it. */
import { describe, expect, test } from "vitest";
import { readRecording, wakeUpIn } from "./recording.js";

const words = (text: string) => text.trim().split(/\s+/);

/** A row's kind is its key without the ids, names and times. `queued0` to `queued3` are lanes. */
const FIRST = {
  rows: `job queued running done dead cancelled behind group queued|pack running|pack done|pack
    order|head order|tail chore|expiry chore|handover chore|key
    queue topic schedule remains collector requests gate bell history`,
  fields: `key fingerprint orderKey group expiresAt headers progress result reason sequence behind
    keyBusyUntil holder holdsSlot leaseEnd verdict handover`,
  wakeUps: "run pump sweep schedules",
};
const KINDS = {
  "0.1.0": { ...FIRST, rows: `${FIRST.rows} sweep`, blobs: "jobs unreadable" },
  "0.2.0": {
    rows: `${FIRST.rows} queued0 queued1 queued2 queued3 waiting key chore|owed chore|wait chore|move
      queue-count queue-count|total swept active idle inventory next-tick discarded holds cancel
      gate|tenants gate|shared tally report name due`,
    fields: `${FIRST.fields} tenant lane place debounce parent rerunOf isDelayed isDistant pausedAttempt
      stoppingHolder slotsIn cancelRequested movingTo movedFrom editedFingerprint hasKeyRow history
      stepBytes failedSteps leastCalls sends waits events waitingFor isArmed hasChildren diedOf round
      owedSince encoding timedOut isPermanent unsent fullSince endedAt isAbandoned redrives orders
      folded corrections`,
    wakeUps: FIRST.wakeUps,
    blobs: "jobs unreadable results",
  },
};

function kindOf({ partition, key }) {
  if (partition.startsWith("limit|")) return "gate|shared";
  if (key.startsWith("gate|")) return "gate|tenants";
  const [first, ...rest] = key.replace(/^(queued\d)[^|]+/, "$1").split("|");
  const marks = /^(pack|head|tail|expiry|handover|key|owed|wait|move|total)$/;
  return [first, ...rest.filter((part) => marks.test(part))].join("|");
}

describe.each(Object.entries(KINDS))("the recording of %s", (version, kinds) => {
  const { rows, blobs, messages } = readRecording(version);

  test("has every kind of row and blob", () => {
    expect(new Set(rows.map(kindOf))).toEqual(new Set(words(kinds.rows)));
    expect(new Set(blobs.map(({ blob }) => blob.split("/")[0]))).toEqual(
      new Set(words(kinds.blobs)),
    );
  });

  test("has the fields that only some rows have", () => {
    const json = rows.map(({ fields }) => Buffer.from(fields.part0 ?? "")).join();
    expect(words(kinds.fields).filter((field) => !json.includes(`"${field}":`))).toEqual([]);
  });

  test("has every kind of wake-up, and poison", () => {
    const tasks = messages.flatMap(({ text }) => wakeUpIn(text)?.split('"')[3] ?? []);
    expect(new Set(tasks)).toEqual(new Set(words(kinds.wakeUps)));
    expect(messages.map(({ queue }) => queue)).toContain("quayside-plain-poison");
  });
});
