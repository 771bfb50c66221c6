import { expect, test } from "vitest";
import { createClient } from "../../shared/client/index.js";
import { dataOf, looseText, payloadOf } from "../../shared/base/payload.js";
import { toBytes, toText } from "../../shared/base/text.js";

test("an ArrayBuffer is sent as a copy of its bytes", () => {
  const bytes = new Uint8Array([1, 2, 255]);
  const payload = payloadOf(bytes.buffer);
  bytes.fill(0);
  expect(payload).toEqual({
    bytes: new Uint8Array([1, 2, 255]),
    contentType: "application/octet-stream",
  });
});

const circular = {};
Object.assign(circular, { self: circular });

test.for([
  [Promise.resolve({ id: 1 }), /data is of the type Promise\. Await/],
  [new Blob(["a"]), /Blob/],
  [new Map([["a", 1]]), /Map/],
  [{ order: { tags: new Set(["a"]) } }, /data\.order\.tags is of the type Set/],
  [[{ file: toBytes("a").buffer }], /data\[0\]\.file holds bytes/],
  [{ file: Buffer.from("a") }, /data\.file holds bytes/],
  [{ a: [1, { "b c": new Uint8Array(2) }] }, /data\.a\[1\]\["b c"\] holds bytes/],
  [{ ok: {}, rate: NaN }, /data\.rate is NaN/],
  [[-Infinity], /data\[0\] is -Infinity/],
  [{ error: Object.assign(new Error("no"), { code: 1 }) }, /data\.error is of the type Error/],
  [{ at: new Date("never") }, /data\.at is an invalid Date/],
  [{ match: /a/ }, /data\.match is of the type RegExp/],
  [{ then_: () => {} }, /data\.then_ is a function/],
  [
    {
      price: new (class Money {
        #cents = 1;
        get cents() {
          return this.#cents;
        }
      })(),
    },
    /data\.price is of the type Money/,
  ],
  [{ wrapped: { toJSON: () => new Set([1]) } }, /data\.wrapped is of the type Set/],
  [circular, /data\.self is circular/],
])("a payload that JSON would mangle is refused (%#)", async ([data, detail]) => {
  expect(() => payloadOf(data)).toThrow(detail);
  // The client refuses before it makes any request.
  await expect(createClient({ url: "http://127.0.0.1" }).send("any", data)).rejects.toThrow(detail);
});

test("a string reads back the same under any charset label", () => {
  expect(looseText(payloadOf("é€", "text/plain; charset=iso-8859-1"))).toBe("é€");
});

test("other values are written as JSON writes them, with big integers exact", () => {
  const data = {
    empty: {},
    none: null,
    skipped: undefined,
    list: [undefined, []],
    at: new Date(0),
    url: new URL("https://example.com"),
    options: new (class Options {})(),
    bare: Object.create(null),
  };
  expect(toText(payloadOf(data).bytes)).toBe(JSON.stringify(data));
  expect(toText(payloadOf({ id: 2n ** 64n }).bytes)).toBe('{"id":18446744073709551616}');
});

test("a large number arrives as a number, and a large bigint as a bigint", async () => {
  const data = { wei: 2e18, low: -(2 ** 53), odd: 2 ** 70 + 2 ** 20, id: 2n * 10n ** 18n };
  expect(await dataOf(payloadOf(data))).toEqual(data);
});
