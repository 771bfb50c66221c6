/** The servers that the recipes call. Each lasts for one test. */
import type { RequestListener } from "node:http";
import { json } from "node:stream/consumers";
import { onTestFinished, vi } from "vitest";
import { listen } from "../support/listen.js";

/** Starts a server, and puts its address in a setting of this process and the hosts that it starts. */
export async function serve(setting: string, listener: RequestListener) {
  vi.stubEnv(setting, await listen(listener));
  onTestFinished(() => void vi.unstubAllEnvs());
}

/** Answers the calls of `services.ts` with these functions, and returns them as spies. */
export async function serveServices(functions) {
  const spies = Object.fromEntries(
    Object.keys(functions).map((name) => [name, vi.fn(functions[name])]),
  );
  await serve("RECIPE_SERVICES", async (request, response) => {
    try {
      const args = (await json(request)) as unknown[];
      response.end(JSON.stringify({ value: await spies[request.url!.slice(1)](...args) }));
    } catch (error) {
      response.end(JSON.stringify({ error: (error as Error).message }));
    }
  });
  return spies;
}

/** For a service that fails. */
export const failing = (message: string) => () => Promise.reject(new Error(message));
