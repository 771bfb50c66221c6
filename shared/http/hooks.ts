/** Inbound webhooks. A signature takes the place of the function key. */
import { Refusal } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { Hooks } from "../features/webhooks/hooks.js";
import { receiveEvent } from "../features/webhooks/receive.js";
import { verifyRequest } from "../features/webhooks/verify.js";
import { json } from "./replies.js";
import { headerTexts, readBytes, readPayload } from "./request.js";
import { route, type Route } from "./route.js";

export function hookRoute(hooks: Hooks): Route {
  return route({
    method: "POST",
    path: "/hooks/:name",
    summary: "Receive a signed webhook",
    body: "The event, as its sender signed it",
    replies: { 202: ["The event is stored, or was already", "HookReply"] },
    async handle({ engine, request, share, param }) {
      const hook = hooks.get(param("name"));
      if (!hook) throw new Refusal("not_found", `There is no hook named ${quote(param("name"))}.`);
      const headers = headerTexts(request.headers);
      // The signature covers the bytes as sent, and nothing is inflated for a stranger.
      const bytes = await readBytes(request);
      const describe = await verifyRequest(hook, headers, bytes, engine.clock.now());

      const sent = await readPayload({ request, share }, bytes);
      const { payload = sent, ...event } = await describe(sent);
      const accepted = await receiveEvent(engine, hook, { ...event, payload });
      // Senders show replies to their own users, so a job's result and errors stay out.
      const jobs = accepted.map(({ queue, job, duplicate }) => {
        return { id: job.id, queue: queue.name, duplicate };
      });
      return json(202, hook.topic ? { jobs } : jobs[0]);
    },
  });
}
