import { isLoopback } from "../shared/base/loopback.js";
import { resolveEndpoint, type Settings } from "../shared/storage/azure/connection.js";
import { DEFAULT_CONNECTION } from "../shared/storage/store.js";
import { readFlag } from "./host-settings.js";

/**
 * A migration shuts the earlier version out for good. So a staging slot, or a laptop that has
 * production's settings, must not begin one unless it is told to.
 */
export function mayMigrate(settings: Settings): boolean {
  const { WEBSITE_SITE_NAME, WEBSITE_SLOT_NAME, AZURE_FUNCTIONS_ENVIRONMENT } = settings;
  // The host too takes an app with no slot name for production.
  const isProduction =
    !!WEBSITE_SITE_NAME &&
    /^(production)?$/i.test(WEBSITE_SLOT_NAME ?? "") &&
    AZURE_FUNCTIONS_ENVIRONMENT !== "Development";
  const { hostname } = new URL(resolveEndpoint(settings, DEFAULT_CONNECTION, "table").url);
  return readFlag(settings, "QUAYSIDE_MIGRATE", isProduction || isLoopback(hostname));
}
