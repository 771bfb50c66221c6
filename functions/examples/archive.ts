import { createHash } from "node:crypto";
import { defineQueue } from "../index.js";
import { container } from "./containers.js";

const blobs = container("archive");

/** Stores any payload as a blob in the container `archive`. */
export const archive = defineQueue({
  name: "archive",
  example: { hello: "world" },
  // A caller who waits at least this long has the job run within its request.
  timeoutSeconds: 10,
  async handler(job) {
    // Every attempt has the same idempotency key, so a repeat writes the same blob again.
    const name = job.idempotencyKey;
    await blobs.put(name, job.bytes);
    const sha256 = createHash("sha256").update(job.bytes).digest("hex");
    return { name, size: job.bytes.length, sha256 };
  },
});
