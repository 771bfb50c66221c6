/** GitHub's example payloads, from a hook through a topic to a webhook queue's dead letters. */
import { createRequire } from "node:module";
import { chunks } from "../../shared/base/tasks.js";
import { until } from "../support/wait.js";
import { sendAsGitHub, startApp } from "../webhooks/app.js";
import { startReceiver, verifies, type Delivery } from "../webhooks/receiver.js";

const examples = createRequire(import.meta.url)("@octokit/webhooks-examples");

export const GITHUB_EVENTS: { id: string; type: string; body: string }[] = examples.flatMap(
  ({ name, examples }) =>
    examples.map((payload, i) => ({
      id: `${name}-${i}`,
      type: name,
      body: JSON.stringify(payload),
    })),
);

/**
 * Resolves once every event is a dead letter of `queue`. Then call `bringUp`, redrive them, and
 * await `delivered`. With `key`, the app demands that function key.
 */
export async function startScenario({ key = "" } = {}) {
  const queue = "relay";
  const app = await startApp({ key });
  // While down it hangs up on everyone, but keeps its port, which another test could be given.
  const receiver = await startReceiver((response) => response.destroy());
  const stop = () => Promise.all([app.stop(), receiver.stop()]);
  const reach = (state: string) =>
    until(async () => (await app.api.counts(queue))[state] === GITHUB_EVENTS.length, {
      timeout: 180_000,
      interval: 1000,
    });

  try {
    const declaration = { kind: "webhook", url: `${receiver.url}/github`, attempts: 1 };
    const { secret } = (await app.api.put(`/manage/queues/${queue}`, declaration)).body;
    await app.api.put(`/manage/topics/github/bindings/${queue}`, { patterns: ["#"] });
    const send = async ({ id, type, body }) => {
      const headers = { "x-github-delivery": id, "x-github-event": type };
      const { status, text } = await sendAsGitHub(app.anonymous, "fan-out", body, headers);
      if (status !== 202) throw new Error(`The hook answered ${status}: ${text}`);
    };
    for (const round of chunks(GITHUB_EVENTS, 8)) await Promise.all(round.map(send));
    await reach("dead");

    const accepted: Delivery[] = [];
    return {
      ...app,
      queue,
      /** From now on the receiver accepts what the `standardwebhooks` library verifies. */
      bringUp() {
        receiver.respond = (response, delivery) => {
          const valid = verifies(secret, delivery);
          if (valid) accepted.push(delivery);
          response.writeHead(valid ? 204 : 401).end();
        };
      },
      /** What the receiver accepted, once every job is done. */
      delivered: () => reach("done").then(() => accepted),
      stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}
