/** The two ways in which Event Grid asks whether an address wants its events. */
import { z } from "zod";
import { checked } from "../base/errors.js";
import { json } from "./replies.js";
import { readJsonBody } from "./request.js";
import { route, type Call, type Incoming, type Reply, type Route } from "./route.js";

const Validation = z.tuple([z.object({ data: z.object({ validationCode: z.string() }) })]);

function isValidation({ headers }: Incoming): boolean {
  return headers.get("aeg-event-type")?.toLowerCase() === "subscriptionvalidation";
}

/**
 * Lets a POST route be subscribed to. Neither handshake proves who asks: the function key in the
 * address does. `checkTarget` throws if events would have nowhere to go.
 */
export function withHandshakes(
  post: Route,
  checkTarget: (call: Call) => Promise<unknown>,
): Route[] {
  const handle = async (call: Call): Promise<Reply> => {
    if (!isValidation(call.request)) return post.handle(call);
    await checkTarget(call);
    const [event] = checked(Validation, await readJsonBody(call));
    // Event Grid takes only 200 for consent, and not 202.
    return json(200, { validationResponse: event.data.validationCode });
  };
  const options = route({
    method: "OPTIONS",
    path: post.path,
    summary: "Consent to a CloudEvents subscription",
    headers: { "WebHook-Request-Origin": "The system that will send the events" },
    replies: { 200: ["Consent is the header WebHook-Allowed-Origin"] },
    async handle(call) {
      await checkTarget(call);
      const origin = call.request.headers.get("webhook-request-origin");
      const consent = origin && { "webhook-allowed-origin": origin, "webhook-allowed-rate": "*" };
      return { status: 200, headers: { allow: "POST, OPTIONS", ...consent } };
    },
  });
  return [{ ...post, handle }, options];
}
