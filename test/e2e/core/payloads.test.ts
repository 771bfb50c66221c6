import { randomBytes } from "node:crypto";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { bytesOf, messagingCalls } from "../../support/messaging.js";
import { JSON_TYPE, messages, MiB, sha256, times, useRig } from "./rig.js";

const rig = useRig({ inProcess: true, queues: { jobs: { attempts: 1 } } });
const { pullQueue, take } = messagingCalls(() => rig.api);
const download = (id: string) => rig.api.get(`/manage/queues/jobs/jobs/${id}/payload`);
const typed = (type: string) => ({ "content-type": type });
const AWKWARD = "ñ🚚<&>\0\uffff\u2028\r\n";

async function expectIntact(bytes: Buffer, type: string) {
  const job = await rig.run("jobs", bytes, typed(type));
  expect(job.result).toMatchObject({
    size: bytes.length,
    sha256: sha256(bytes),
    contentType: type,
  });
  expect(sha256((await download(job.id)).bytes)).toBe(sha256(bytes));
  return job.result;
}

describe.concurrent("a payload", () => {
  test.each(["12e4", "7e9999", "null", " padded \n", AWKWARD])(
    "stays the text %j",
    async (text) => {
      const result = await expectIntact(Buffer.from(text), "text/plain");
      expect(result).toMatchObject({ data: text, text });
    },
  );

  test.each([
    ["application/json", '{"a":1}', "object", { a: 1 }],
    ["application/vnd.api+json; charset=UTF-8", "[1]", "object", [1]],
    ["Application/JSON", "\ufeff false", "boolean", false],
    ["application/x-www-form-urlencoded", "a=1&b=2", "string", "a=1&b=2"],
    ["text/csv", "a,b\r\n", "string", "a,b\r\n"],
    ["application/pdf", "%PDF", "bytes", undefined],
  ])("of type %s is read as its type says", async (type, text, kind, data) => {
    const result = await expectIntact(Buffer.from(text), type);
    expect([result.kind, result.data]).toEqual([kind, data]);
  });

  test.each([
    ["latin1", "636166e9", "café"],
    ["windows-1252", "93803594", "“€5”"],
    ["shift_jis", "8cea", "語"],
    ["utf-16le", "fffe9e8a", "語"],
  ])("is decoded in the charset %s that it declares", async (charset, hex, text) => {
    const result = await expectIntact(Buffer.from(hex, "hex"), `text/plain; charset=${charset}`);
    expect(result).toMatchObject({ data: text, text });
  });

  test("of a binary type can still be read as text", async () => {
    const result = await expectIntact(Buffer.from("%PDF"), "application/pdf; charset=binary");
    expect(result).toMatchObject({ kind: "bytes", text: "%PDF" });
  });

  test("keeps every digit of a long integer, as a bigint", async () => {
    const { id, result } = await rig.run("jobs", '{"id":9007199254740993}', JSON_TYPE);
    expect(result.idType).toBe("bigint");
    const status = await rig.api.get(`/queues/jobs/jobs/${id}`);
    expect(status.text).toContain('"data":{"id":9007199254740993}');
  });

  test("keeps dates, capitals and names that the host or JavaScript also uses", async () => {
    const text = '{"At":"2031-03-09T01:30:00.120+05:45","dequeueCount":9,"__proto__":{"a":1}}';
    const { id } = await rig.run("jobs", text, JSON_TYPE);
    expect((await rig.api.get(`/queues/jobs/jobs/${id}`)).text).toContain(`"data":${text}`);
    expect((await download(id)).text).toBe(text);
  });

  test("with unusual characters comes back in a result and in an error", async () => {
    const value = `${AWKWARD}\ud800`;
    expect((await rig.run("jobs", { do: "return", value })).result).toBe(value);
    expect(messages(await rig.run("jobs", { do: "fail", errors: [value] }))).toEqual([value]);
  });

  test.each([1, 35_000, 49_151, 49_153, 65_536, 65_537, 1_000_000])(
    "of %i random bytes arrives intact",
    (size) => expectIntact(randomBytes(size), "application/octet-stream"),
  );

  test("of 20,000 three-byte characters arrives intact", () =>
    expectIntact(Buffer.from("語".repeat(20_000)), "text/plain; charset=utf-8"));

  test("may nest 256 levels", async () => {
    const text = `${"[".repeat(256)}"${"x".repeat(2000)}"${"]".repeat(256)}`;
    expect((await rig.run("jobs", text, JSON_TYPE)).state).toBe("done");
  });

  test("sent with gzip is stored inflated, and is the same payload as without", async () => {
    const text = JSON.stringify({ rows: "abc".repeat(100_000) });
    const gzip = { ...JSON_TYPE, "content-encoding": "gzip" };
    const id = await rig.submit("jobs", gzipSync(text), "?key=zipped", gzip);
    expect((await rig.api.ended("jobs", id)).result.sha256).toBe(sha256(text));
    expect(await rig.submit("jobs", text, "?key=zipped", JSON_TYPE)).toBe(id);
  });

  test.each([
    ["text/plain; charset=utf-8", Buffer.from("\ufeffnaïve 注文\r\n")],
    ["text/csv; charset=iso-8859-1", Buffer.from("café", "latin1")],
    ["application/json", Buffer.from('{ "id": 18446744073709551615 }')],
    ["image/png", Buffer.from(times(256, (n) => n))],
    ["application/octet-stream", Buffer.alloc(300_000, Buffer.from([255, 0, 13]))],
  ])("of type %s reaches a pull consumer byte for byte", async (contentType, bytes) => {
    const name = await pullQueue();
    await rig.api.post(`/queues/${name}/jobs`, bytes, { "content-type": contentType });
    const job = await take(name);
    expect([job.contentType, bytesOf(job).equals(bytes)]).toEqual([contentType, true]);
  });

  test("that is a page downloads as a file, and cannot run as the app's origin", async () => {
    const { id } = await rig.run("jobs", "<script>1</script>", typed("text/html"));
    const { headers } = await download(id);
    expect(headers.get("content-disposition")).toMatch(/^attachment/);
    expect(headers.get("content-security-policy")).toContain("sandbox");
    expect(headers.get("x-content-type-options")).toBe("nosniff");
  });
});

test("a payload of 32 MiB, the limit, arrives intact", () =>
  expectIntact(randomBytes(32 * MiB), "image/png"));
