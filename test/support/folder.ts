import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { onTestFinished } from "vitest";

/** A temporary folder. It is removed when the test ends, or by another hook, such as `afterAll`. */
export function tempFolder(atEnd = onTestFinished, prefix = "quayside-") {
  const dir = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), prefix)));
  atEnd(() => fs.promises.rm(dir, { recursive: true, force: true }), 300_000);
  const at = (...parts: string[]) => path.join(dir, ...parts);
  function place(name: string, make) {
    fs.mkdirSync(path.dirname(at(name)), { recursive: true });
    make(at(name));
    return at(name);
  }
  return {
    dir,
    at,
    read: (name: string) => fs.readFileSync(at(name), "utf8"),
    /** Writes a file and the folders above it, and returns its path. */
    write: (name: string, content) => place(name, (file) => fs.writeFileSync(file, content)),
    link: (name: string, to: string) => place(name, (file) => fs.symlinkSync(to, file, "junction")),
  };
}
