/** Names a test worker after the file that it runs, for `top` and for `cpu.ts`. */
import path from "node:path";
import { expect } from "vitest";

const file = path.relative(path.dirname(import.meta.dirname), expect.getState().testPath!);
process.title = `test ${process.env.VITEST_POOL_ID} ${file}`;
