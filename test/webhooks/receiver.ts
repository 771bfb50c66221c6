import { buffer } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { listen } from "../support/listen.js";

/** Whether the `standardwebhooks` library accepts the delivery under this secret. */
export function verifies(secret: string, { body, headers }) {
  try {
    new Webhook(secret).verify(body, headers, { jsonParse: false });
    return true;
  } catch {
    return false;
  }
}

/** A server for one test, which records what it is sent. Replace `respond` to change its answers. */
export async function startReceiver(respond = (response) => response.end("thanks"), tls?) {
  const url = await listen(async (request, response) => {
    const { url, headers } = request;
    const delivery = { url, headers, body: await buffer(request), at: Date.now() };
    receiver.deliveries.push(delivery);
    receiver.respond(response, delivery);
  }, tls);
  const receiver = { url, deliveries: [], respond };
  return receiver;
}

/** Gives the function that declares a webhook queue in `app`, with a receiver of its own. */
export const webhookQueuesOf = (app) => async (respond?, settings?) => {
  const { url = (origin) => `${origin}/in`, tls, ...options } = settings ?? {};
  const receiver = await startReceiver(respond, tls);
  const declaration = { kind: "webhook", url: url(receiver.url), attempts: 1, ...options };
  const declared = (await app.api.post("/manage/queues", declaration)).body;
  const { name } = declared;
  const submit = async (body: unknown = {}, headers?) =>
    (await app.api.post(`/queues/${name}/jobs`, body, headers)).body.id;
  /** Sends a job, and gives it as operators see it once it has ended. */
  async function run(body?, headers?) {
    const { id } = await app.api.ended(name, await submit(body, headers));
    return app.api.job(name, id);
  }
  return { receiver, declaration, declared, name, path: `/manage/queues/${name}`, submit, run };
};
