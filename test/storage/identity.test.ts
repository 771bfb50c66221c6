import { expect, test, vi } from "vitest";
import type { TokenCredential } from "../../shared/storage/azure/credential.js";
import { azureStore, expectRoundTrip, holdDeadlines, insert, inserts } from "./helpers.js";
import { tokenFor, useAzuriteByIdentity } from "../support/use-azurite.js";

const azurite = useAzuriteByIdentity();

function storeWith(getToken: TokenCredential["getToken"]) {
  const settings: Record<string, string> = { AzureWebJobsStorage__credential: "managedidentity" };
  for (const [service, port] of Object.entries(azurite.ports)) {
    settings[`AzureWebJobsStorage__${service}ServiceUri`] =
      `https://127.0.0.1:${port}/devstoreaccount1`;
  }
  return azureStore("", { settings, credential: { getToken } });
}

test("an identity reaches all three services, with one token for each", async () => {
  const getToken = vi.fn<TokenCredential["getToken"]>(async () => tokenFor());
  await expectRoundTrip(storeWith(getToken));
  const scopes = Array(3).fill("https://storage.azure.com/.default");
  expect(getToken.mock.calls.flatMap(([scopes]) => scopes)).toEqual(scopes);
});

test("a refused identity is told which role it needs", async () => {
  const store = storeWith(async () => tokenFor("https://example.com"));
  const commit = store.table.commit("p", inserts("ab"));
  await expect(commit).rejects.toThrow(/403.*Storage Table Data Contributor/);
  await expect(store.queue("abc").send("a")).rejects.toThrow(/403.*Storage Queue Data Contributor/);
  await expect(store.blobs.get("a")).rejects.toThrow(/403.*Storage Blob Data Contributor/);
});

test("a credential that fails is named, and asked again by the next call", async () => {
  const getToken = vi.fn(async () => tokenFor()).mockRejectedValueOnce(new Error("private detail"));
  const queue = storeWith(getToken).queue("abc");
  const failed = queue.send("a");
  await expect(failed).rejects.toThrow(/identity of AzureWebJobsStorage got no token/);
  await expect(failed).rejects.not.toThrow(/private/);
  await queue.send("a");
});

test("a token too slow for one call serves the next, and the late write is not sent", async () => {
  const advance = holdDeadlines();
  let deliver = () => {};
  const getToken = vi.fn<TokenCredential["getToken"]>(async (_, options) => {
    advance(4000);
    await new Promise<void>((resolve) => (deliver = resolve));
    if (options?.abortSignal?.aborted) throw new Error("cancelled");
    return tokenFor();
  });
  const { table } = storeWith(getToken);
  await expect(table.commit("p", [insert("a")])).rejects.toThrow(/no progress/);
  deliver();
  await table.commit("p", [insert("a")]);
  expect(getToken).toHaveBeenCalledOnce();
});
