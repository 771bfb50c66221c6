import { describe, expect, test } from "vitest";
import { useRig } from "./rig.js";

describe.concurrent("the host does not start", () => {
  const rig = useRig({ hosts: 0 });

  test.for([
    ["a wrong queue", { attempts: 0 }, /queue "jobs".*attempts/],
    ["a missing setting", { source: { queue: "inbox", connection: "PARTNER" } }, /PARTNER/],
    ["a timeout that host.json cuts short", { timeoutSeconds: 600 }, /functionTimeout of 600 s/],
  ])("with %s, and names it", async ([, jobs, cause]) => {
    const { message } = await rig.addHost({ queues: { jobs } }).catch((error) => error);
    expect(message).toContain("ended with code 1");
    expect(message).toMatch(cause);
  });
});
