import fc from "fast-check";
import { expect, test, vi } from "vitest";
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
    const digests = [tools.digest(text), tools.digest(bytes)];
    return [[...bytes], base64, [...tools.fromBase64(base64)], tools.utf8Length(text), digests];
  };
  const unit = fc.integer({ min: 0, max: 0xffff }).map((code) => String.fromCharCode(code));
  fc.assert(
    fc.property(fc.string({ unit }), (text) => {
      expect(results(inBrowser, `${text}\ud800`)).toEqual(results(inNode, `${text}\ud800`));
    }),
  );
});
