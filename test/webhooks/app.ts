import { randomBytes, randomUUID } from "node:crypto";
import { sign } from "@octokit/webhooks-methods";
import { defineQueue } from "../../shared/memory/index.js";
import { webhooksApp } from "../fixtures/webhooks/options.js";
import type { Api } from "../support/api.js";
import { useServedApp } from "../support/served-app.js";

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

export const KEY = "host-key-of-the-tests";

/** The fixture app on the memory store, served with a key required, for each test of a file. */
export const useApp = () =>
  useServedApp(() => webhooksApp(defineQueue), { key: KEY, settings: SETTINGS });

/** Delivers `body` to a hook as GitHub does. */
export async function sendAsGitHub(api: Api, hook: string, body, headers = {}) {
  return api.post(`/hooks/${hook}`, body, {
    "content-type": "application/json",
    "x-github-delivery": randomUUID(),
    "x-github-event": "push",
    "x-hub-signature-256": await sign(SECRETS.GITHUB_SECRET, `${body}`),
    ...headers,
  });
}
