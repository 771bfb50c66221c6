import { expect, test } from "vitest";
import { mayMigrate } from "../../functions/may-migrate.js";

const LOCAL = { AzureWebJobsStorage: "UseDevelopmentStorage=true" };
const ACCOUNT = { AzureWebJobsStorage__accountName: "shopjobs" };
const DEPLOYED = { ...ACCOUNT, WEBSITE_SITE_NAME: "shop" };
const DEVELOPMENT = { AZURE_FUNCTIONS_ENVIRONMENT: "Development" };

test.each([
  ["an app in Azure with no slots", true, DEPLOYED],
  ["the production slot", true, { ...DEPLOYED, WEBSITE_SLOT_NAME: "Production" }],
  ["a laptop on an emulator", true, { ...LOCAL, ...DEVELOPMENT }],
  ["a staging slot", false, { ...DEPLOYED, WEBSITE_SLOT_NAME: "staging" }],
  ["a laptop with production's settings", false, { ...DEPLOYED, ...DEVELOPMENT }],
  ["a script outside any host", false, ACCOUNT],
  ["an app that is told to", true, { ...ACCOUNT, ...DEVELOPMENT, QUAYSIDE_MIGRATE: "True" }],
  ["an app that is told not to", false, { ...DEPLOYED, QUAYSIDE_MIGRATE: "false" }],
])("%s may migrate: %s", (_, may, settings) => expect(mayMigrate(settings)).toBe(may));

test("a mistyped QUAYSIDE_MIGRATE stops the app", () => {
  expect(() => mayMigrate({ ...LOCAL, QUAYSIDE_MIGRATE: "yes" })).toThrow("must be true or false");
});
