/** The operator's routes for a job's payload. */
import { getExtension } from "hono/utils/mime";
import { z } from "zod";
import { payloadSize } from "../model/job.js";
import { requirePayload } from "../operations/lookup.js";
import { editPayload } from "../operations/mend.js";
import { detailReply } from "./job-detail.js";
import { namedJob } from "./named-job.js";
import { IF_MATCH, preconditionOf } from "./preconditions.js";
import { numberParameter, readPayload } from "./request.js";
import { route, type Route } from "./route.js";

const PATH = "/manage/queues/:queue/jobs/:id/payload";

/** What `curl -d` calls any body. */
const FORM_TYPE = "application/x-www-form-urlencoded";

export const payloadRoutes: Route[] = [
  route({
    method: "GET",
    path: PATH,
    summary: "Download a job's payload",
    query: z.object({
      maxBytes: numberParameter(z.int().min(1))
        .optional()
        .describe("Gives only the start, for a preview"),
    }),
    replies: { 200: ["The exact bytes"] },
    async handle({ engine, share, param, query }) {
      const { job } = await namedJob({ engine, param });
      await share.resize(payloadSize(job));
      const { bytes, contentType } = await requirePayload(engine, job);
      const extension = getExtension(contentType.toLowerCase().replace(/\s*;.*/, ""));
      // A payload may be a page with scripts, which must never run as this origin.
      const headers = {
        "content-type": contentType,
        "content-disposition": `attachment; filename="${job.id}${extension ? `.${extension}` : ""}"`,
        "content-security-policy": "sandbox; default-src 'none'",
      };
      return { status: 200, headers, body: bytes.subarray(0, query.maxBytes) };
    },
  }),
  route({
    method: "PUT",
    path: PATH,
    summary: "Replace the payload of a dead job, or of a queued one that has failed",
    headers: IF_MATCH,
    body: "The new payload. With no content type, or that of a form, the job keeps its own",
    replies: { 200: ["The job, in the same state", "JobDetail"] },
    async handle(call) {
      const { engine, request } = call;
      const { queue, ...known } = await namedJob(call);
      const { bytes, contentType: given } = await readPayload(call);
      const isNamed = request.headers.has("content-type") && given !== FORM_TYPE;
      const contentType = isNamed ? given : known.job.contentType;
      const job = await editPayload(
        engine,
        queue,
        known,
        { bytes, contentType },
        preconditionOf(request),
      );
      return detailReply(call, queue, job);
    },
  }),
];
