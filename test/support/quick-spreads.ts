/**
 * Node 20 is slow to make and to read an object whose literal starts with a spread, as in
 * `{ ...job, state }`. A spread of nothing before it means the same, and avoids that.
 */
export const quickSpreads = (code: string) =>
  process.versions.node.startsWith("20.") ? code.replace(/\{(?=\s*\.\.\.\S)/g, "{ ...null,") : code;
