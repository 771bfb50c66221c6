import { expect, test } from "vitest";
import {
  decodeWakeUp,
  encodeWakeUp,
  packEntries,
  unpackEntry,
} from "../../shared/model/messages.js";
import { create } from "../../shared/model/transitions.js";
import { LIMITS } from "../../shared/storage/store.js";

/** What a full pack of such jobs is after a trip through one message. */
function sent(fields) {
  const pack = Array.from({ length: 32 }, (_, n) => {
    const id = String(n).padStart(32, "0");
    const input = {
      id,
      contentType: "text/plain",
      payload: new Uint8Array(100).fill(n),
      ...fields,
    };
    return { id, known: { job: create(input, "incarnation", 0, 1), etag: `etag ${n}` } };
  });
  const text = encodeWakeUp({ task: "run", queue: "work", jobs: packEntries(pack) });
  expect(text.length).toBeLessThanOrEqual(LIMITS.messageBytes);
  return { pack, received: decodeWakeUp(text, (stored) => stored).wakeUp.jobs.map(unpackEntry) };
}

test("a wake-up carries a copy of every small row", () => {
  const { pack, received } = sent({ key: "é😀" });
  expect(received).toEqual(pack);
});

test.for([
  ["payloads", { payload: new Uint8Array(5000) }],
  ["headers", { headers: { long: "€".repeat(2000) } }],
])("a wake-up of jobs with large %s names them all, with the copies that fit", ([, fields]) => {
  const { pack, received } = sent(fields);
  const copies = received.filter(({ known }) => known);
  expect(received.map(({ id }) => id)).toEqual(pack.map(({ id }) => id));
  expect(copies.length).toBeGreaterThan(4);
  expect(copies).toEqual(pack.slice(0, copies.length));
});
