import { expect, test, vi } from "vitest";
import { resolveEndpoint, type Settings } from "../../shared/storage/azure/connection.js";
import { createCredential } from "../../shared/storage/azure/credential.js";
import { checkConnection, createAzureStore } from "../../shared/storage/azure/index.js";

const { loaded, stub } = vi.hoisted(() => {
  const loaded: string[] = [];
  return { loaded, stub: (name: string, exports = {}) => (loaded.push(name), exports) };
});
vi.mock("@azure/core-rest-pipeline", () => stub("pipeline"));
vi.mock("@azure/data-tables", () => stub("table"));
vi.mock("@azure/storage-blob", () => stub("blob"));
vi.mock("@azure/storage-queue", () => stub("queue"));
vi.mock("@azure/identity", () => {
  const recording = (name: string) =>
    function (...args: unknown[]) {
      return [name, ...args];
    };
  return stub("identity", {
    ManagedIdentityCredential: recording("managed"),
    WorkloadIdentityCredential: recording("workload"),
    ClientSecretCredential: recording("secret"),
    DefaultAzureCredential: recording("default"),
  });
});

const NAME = "AzureWebJobsStorage";
const SECRET = "c2VjcmV0c2VjcmV0";
const KEYED = `AccountName=acme;AccountKey=${SECRET}`;
const text = (value: string) => ({ [NAME]: value });
const section = (values: Settings) =>
  Object.fromEntries(Object.entries(values).map(([key, value]) => [`${NAME}__${key}`, value]));
const table = (settings: Settings) => resolveEndpoint(settings, NAME, "table");

test("checking a connection and creating a store load no SDK", async () => {
  const settings = section({ accountName: "acme" });
  checkConnection(settings);
  createAzureStore({ namespace: "abc", settings }).queue("abc-orders");
  await vi.dynamicImportSettled();
  expect(loaded).toEqual([]);
});

test.each([
  [text("UseDevelopmentStorage=true"), "http://127.0.0.1:10002/devstoreaccount1"],
  [text(" usedevelopmentstorage=True; "), "http://127.0.0.1:10002/devstoreaccount1"],
  [
    text("UseDevelopmentStorage=true;DevelopmentStorageProxyUri=http://azurite"),
    "http://azurite:10002/devstoreaccount1",
  ],
  [text(KEYED), "https://acme.table.core.windows.net"],
  [
    text(`${KEYED};EndpointSuffix=core.chinacloudapi.cn`),
    "https://acme.table.core.chinacloudapi.cn",
  ],
  [text(`${KEYED};BlobEndpoint=https://files.example.com`), "https://acme.table.core.windows.net"],
  [text(`${KEYED};TableEndpoint=http://localhost:7/acme/`), "http://localhost:7/acme"],
  [
    text("QueueEndpoint=https://acme.queue.core.windows.net/;SharedAccessSignature=sig=x"),
    "https://acme.table.core.windows.net",
  ],
  [{ azurewebjobsstorage: KEYED }, "https://acme.table.core.windows.net"],
  [{ [`CUSTOMCONNSTR_${NAME}`]: KEYED }, "https://acme.table.core.windows.net"],
  [{ ...text(KEYED), ...section({ accountName: "other" }) }, "https://acme.table.core.windows.net"],
  [{ ...text(""), ...section({ accountName: "acme" }) }, "https://acme.table.core.windows.net"],
  [{ [`${NAME}:AccountName`]: "acme" }, "https://acme.table.core.windows.net"],
  [
    section({ accountName: "acme", tableServiceUri: "https://t.example.com" }),
    "https://acme.table.core.windows.net",
  ],
  [section({ tableServiceUri: "https://t.example.com/" }), "https://t.example.com"],
  [
    section({ blobServiceUri: "https://acme.blob.core.usgovcloudapi.net/" }),
    "https://acme.table.core.usgovcloudapi.net",
  ],
  [
    section({ serviceUri: "https://acme.z7.queue.storage.azure.net" }),
    "https://acme.z7.table.storage.azure.net",
  ],
])("%j leads to %s", (settings, url) => {
  expect(table(settings).url).toBe(url);
});

test("a key and a signature keep their equals signs", () => {
  const by = (part: string) => table(text(`AccountName=acme;${part}`)).access;
  expect(by("AccountKey=YQ==")).toEqual({ type: "key", account: "acme", key: "YQ==" });
  expect(by("SharedAccessSignature=?sv=1&s=a%3D")).toEqual({ type: "sas", token: "sv=1&s=a%3D" });
});

test("another connection needs only queues, and its prefixed name comes first", () => {
  const settings = { Orders__serviceUri: "https://q.example.com" };
  const url = (from: Settings) => resolveEndpoint(from, "Orders", "queue").url;
  expect(() => checkConnection(settings, "Orders")).not.toThrow();
  expect(url(settings)).toBe("https://q.example.com");
  expect(url({ ...settings, AzureWebJobsOrders: KEYED })).toBe(
    "https://acme.queue.core.windows.net",
  );
  expect(() => checkConnection(settings, "Other")).toThrow("The setting Other is missing.");
});

test.each([
  [{}, ["default", {}]],
  [{ clientId: "c" }, ["default", { managedIdentityClientId: "c" }]],
  [{ credential: "managedidentity" }, ["managed", {}]],
  [{ credential: "ManagedIdentity", clientId: "c" }, ["managed", { clientId: "c" }]],
  [
    { credential: "managedidentity", managedIdentityResourceId: "r" },
    ["managed", { resourceId: "r" }],
  ],
  [{ credential: "workloadidentity", tenantId: "t" }, ["workload", { tenantId: "t" }]],
  [{ tenantId: "t", clientId: "c", clientSecret: "s" }, ["secret", "t", "c", "s"]],
])("the identity settings %j choose %j", async (values, expected) => {
  const { access } = table(section({ accountName: "acme", ...values }));
  expect(access.type === "identity" && (await createCredential(access.identity))).toEqual(expected);
});

test.each([
  [{}, /is missing/],
  [text(" "), /is missing/],
  [text(SECRET), /not a connection string/],
  [text(`https://acme.queue.core.windows.net/?sig=${SECRET}`), /not a connection string/],
  [text(`@Microsoft.KeyVault(SecretUri=${SECRET})`), /Key Vault/],
  [text("UseDevelopmentStorage=false"), /not true/],
  [text("AccountName=acme"), /neither an AccountKey/],
  [text(`AccountKey=${SECRET}`), /no AccountName/],
  [text(`${KEYED}x`), /not base64/],
  [text(`${KEYED};QueueEndpoint=${SECRET}`), /QueueEndpoint in .* not an http/],
  [text(`${KEYED};QueueEndpoint=http://127.0.0.1:7/acme`), /no TableEndpoint/],
  [text(`AccountName=devstoreaccount1;AccountKey=${SECRET}`), /no QueueEndpoint/],
  [text(`${KEYED};DefaultEndpointsProtocol=ftp`), /DefaultEndpointsProtocol/],
  [text(`${KEYED};EndpointSuffix=a/b`), /EndpointSuffix/],
  [section({ credential: "managedidentity" }), /__queueServiceUri or .*__accountName/],
  [section({ accountName: "acme.example.com/" }), /__accountName is not/],
  [section({ queueServiceUri: "https://acme.queue.example.com" }), /__tableServiceUri/],
  [section({ queueServiceUri: "http://acme.queue.core.windows.net" }), /https/],
  [section({ accountName: "acme", credential: SECRET }), /__credential must be/],
  [section({ accountName: "acme", clientSecret: SECRET }), /__tenantId/],
])("%j is refused by name, with no secret", (settings, message) => {
  const check = () => checkConnection(settings, NAME);
  expect(check).toThrow(message);
  expect(check).toThrow(NAME);
  expect(check).not.toThrow(SECRET);
});

test.each(["ab", "1abc", "Abc", "a-b-c", "a".repeat(16)])("%s is no namespace", (namespace) => {
  expect(() => createAzureStore({ namespace, settings: {} })).toThrow(/namespace/);
});
