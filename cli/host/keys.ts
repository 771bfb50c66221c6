import { createHash, randomBytes, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { HttpFunction } from "./functions.js";

/** Opens every function of level `function`. No function can have this name or the next. */
export const HOST_KEY = "host";
/** Opens every function, those of level `admin` too. */
export const MASTER_KEY = "_master";

export function offeredKey(url: URL, { headers }: IncomingMessage): string | undefined {
  return (headers["x-functions-key"] ?? url.searchParams.get("code"))?.toString();
}

/** Function keys. Those not fixed are random, and last until the host ends. */
export class Keys {
  readonly #keys: Map<string, string>;

  constructor(fixed: Record<string, string> = {}) {
    this.#keys = new Map(Object.entries(fixed).map(([name, key]) => [name.toLowerCase(), key]));
  }

  get(name: string): string {
    const key = this.#keys.get(name.toLowerCase()) ?? randomBytes(24).toString("hex");
    this.#keys.set(name.toLowerCase(), key);
    return key;
  }

  /** The narrowest key that opens `fn`; undefined when it needs none. */
  for(fn: HttpFunction): string | undefined {
    if (fn.authLevel === "anonymous") return undefined;
    return this.get(fn.authLevel === "admin" ? MASTER_KEY : fn.name);
  }

  opens(fn: Pick<HttpFunction, "name" | "authLevel">, offered: string | undefined): boolean {
    if (fn.authLevel === "anonymous") return true;
    if (!offered) return false;
    const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
    const names = fn.authLevel === "admin" ? [MASTER_KEY] : [fn.name, HOST_KEY, MASTER_KEY];
    return names.some((name) => timingSafeEqual(digest(this.get(name)), digest(offered)));
  }
}
