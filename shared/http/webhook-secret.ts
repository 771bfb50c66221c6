import { z } from "zod";
import { DEFAULT_OVERLAP_SECONDS, rotateSecret } from "../features/webhooks/secrets.js";
import { settingsOf } from "../model/queue.js";
import { Seconds, SigningSecret } from "../model/settings.js";
import { json } from "./replies.js";
import { route } from "./route.js";

export const rotateSecretRoute = route({
  method: "POST",
  path: "/manage/queues/:queue/rotate-secret",
  summary: "Give a webhook queue a new signing secret",
  body: z.strictObject({
    secret: SigningSecret.optional().describe("Default: a generated one"),
    overlapSeconds: Seconds.default(DEFAULT_OVERLAP_SECONDS).describe(
      "How long the earlier secrets sign as well",
    ),
  }),
  replies: { 200: ["The settings, with the secret if it was generated", "Declared"] },
  async handle({ engine, param, body }) {
    const { queue, generated } = await rotateSecret(engine, param("queue"), body);
    return json(200, { ...settingsOf(queue), secret: generated });
  },
});
