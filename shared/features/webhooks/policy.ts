/** Whether webhook queues may call private addresses. */
import { perEngine, type Engine } from "../../engine/engine.js";

export const ALLOW_PRIVATE = "QUAYSIDE_ALLOW_PRIVATE_WEBHOOKS";

export const addressPolicy = perEngine(() => ({ allowPrivate: false }));

export function readAddressPolicy(
  engine: Engine,
  settings: Record<string, string | undefined>,
): void {
  addressPolicy(engine).allowPrivate = settings[ALLOW_PRIVATE]?.trim().toLowerCase() === "true";
}
