import { randomBytes, randomUUID } from "node:crypto";
import { sign } from "@octokit/webhooks-methods";
import { beforeAll } from "vitest";
import { apiAt, FAST_POLLING, type Api } from "../support/api.js";
import { fixture } from "../support/host.js";
import { useAzurite } from "../support/use-azurite.js";

export const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;

export const SECRETS = {
  GITHUB_SECRET: randomUUID(),
  STRIPE_SECRET: `whsec_${randomBytes(16).toString("hex")}`,
  STANDARD_SECRET: newSecret(),
  SHOP_SECRET: randomUUID(),
  GITHUB_SECRET_NEXT: randomUUID(),
  STRIPE_SECRET_NEXT: `whsec_${randomBytes(16).toString("hex")}`,
  STANDARD_SECRET_NEXT: newSecret(),
  SHOP_SECRET_NEXT: randomUUID(),
};

export const SETTINGS = { ...SECRETS, BLANK_SECRET: " ", QUAYSIDE_ALLOW_PRIVATE_WEBHOOKS: "true" };

/** The fixture app, for the tests of one file. `api` sends the key, and `anonymous` does not. */
export function useApp(env = {}) {
  const key = "host-key-of-the-tests";
  const app = { azurite: useAzurite(), host: undefined, api: undefined, anonymous: undefined };
  beforeAll(async () => {
    app.host = await app.azurite.startHost({
      app: fixture("webhooks"),
      env: { ...FAST_POLLING, ...SETTINGS, ...env },
      args: ["--key", `host=${key}`],
    });
    app.api = apiAt(app.host.url, { "x-functions-key": key });
    app.anonymous = app.host.api;
  });
  return app;
}

/** Delivers `body` to a hook as GitHub does. */
export async function sendAsGitHub(api: Api, hook: string, body: string, headers = {}) {
  return api.post(`/hooks/${hook}`, body, {
    "content-type": "application/json",
    "x-github-delivery": randomUUID(),
    "x-github-event": "push",
    "x-hub-signature-256": await sign(SECRETS.GITHUB_SECRET, body),
    ...headers,
  });
}
