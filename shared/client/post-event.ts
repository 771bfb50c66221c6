import type { EventReply } from "../model/api.js";
import { QuaysideError } from "./error.js";
import type { ApiRequest } from "./transport.js";

/**
 * Makes the request that sends an event. If a reply is lost, the job may take that try and wait for
 * the name again. It then refuses the retry as a repeat, which to the caller is a duplicate.
 */
export async function postEvent(
  post: (request: ApiRequest) => Promise<EventReply>,
  request: ApiRequest,
): Promise<EventReply> {
  let mayBeStored = false;
  try {
    return await post({
      ...request,
      onRetry: ({ status }) => void (mayBeStored ||= status !== 429),
    });
  } catch (error) {
    if (mayBeStored && error instanceof QuaysideError && error.code === "event_repeated")
      return { duplicate: true };
    throw error;
  }
}
