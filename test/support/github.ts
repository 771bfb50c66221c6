import { createRequire } from "node:module";

/** GitHub's 329 example events, each with a key of its own. */
export const EVENTS = createRequire(import.meta.url)("@octokit/webhooks-examples").flatMap(
  ({ name, examples }) => examples.map((data, i) => ({ name, data, key: `${name}-${i}` })),
);
