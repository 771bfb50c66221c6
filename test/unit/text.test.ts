import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { atOnce, SLICE_BYTES } from "../../shared/base/slices.js";
import * as inNode from "../../shared/base/text.js";

test("a browser encodes and hashes as Node does", async () => {
  vi.resetModules();
  const { getBuiltinModule } = process;
  Object.assign(process, { getBuiltinModule: undefined });
  const inBrowser = await import("../../shared/base/text.js").finally(() =>
    Object.assign(process, { getBuiltinModule }),
  );

  const results = (tools, text: string) => {
    const bytes = tools.toBytes(text);
    const base64 = tools.toBase64(bytes);
    const digests = [tools.digest(text), atOnce(tools.digesting(bytes)), tools.digest(bytes)];
    return [[...bytes], base64, [...tools.fromBase64(base64)], tools.utf8Length(text), digests];
  };
  const unit = fc.integer({ min: 0, max: 0xffff }).map((code) => String.fromCharCode(code));
  fc.assert(
    fc.property(fc.string({ unit }), (text) => {
      expect(results(inBrowser, `${text}\ud800`)).toEqual(results(inNode, `${text}\ud800`));
    }),
  );
  const long = new Uint8Array(2 * SLICE_BYTES + 1).fill(7);
  for (const tools of [inBrowser, inNode])
    expect(atOnce(tools.digesting(long))).toBe(inNode.digest(long));
});
