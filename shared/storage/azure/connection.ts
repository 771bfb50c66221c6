/**
 * Reads a connection from app settings as the Functions host does, so that triggers and the store
 * reach one account. Messages name settings and never quote them, since any may hold a secret.
 */
import { DEFAULT_CONNECTION } from "../store.js";

export type Settings = Readonly<Record<string, string | undefined>>;
export type Service = "table" | "queue" | "blob";

export type Identity =
  | { kind: "managed"; clientId: string | undefined; resourceId: string | undefined }
  | { kind: "workload" | "default"; clientId: string | undefined; tenantId: string | undefined }
  | { kind: "secret"; clientId: string; tenantId: string; clientSecret: string };

type Access =
  | { type: "key"; account: string; key: string }
  | { type: "sas"; token: string }
  | { type: "identity"; identity: Identity };

export interface Endpoint {
  service: Service;
  /** The setting that it came from. */
  setting: string;
  /** With no query and no closing slash. */
  url: string;
  access: Access;
}

const SERVICES: Service[] = ["queue", "table", "blob"];
const STRINGS = "connectionstrings__";
const TITLES = { queue: "Queue", table: "Table", blob: "Blob" };
const AZURE_HOST =
  /^([a-z0-9]+(?:\.z\d+)?)\.(?:blob|queue|table)\.(core\.(?:windows\.net|chinacloudapi\.cn|usgovcloudapi\.net)|storage\.azure\.net)$/;

/** The emulator's account, whose key is public and the same everywhere. */
const EMULATOR = {
  account: "devstoreaccount1",
  key: "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==",
  ports: { blob: "10000", queue: "10001", table: "10002" },
};

/**
 * Throws a message that names the missing or malformed setting. The store's own connection needs
 * all three services, and any other only queues.
 */
export function checkConnection(settings: Settings, name = DEFAULT_CONNECTION): void {
  const services: Service[] = name === DEFAULT_CONNECTION ? SERVICES : ["queue"];
  for (const service of services) resolveEndpoint(settings, name, service);
}

export function resolveEndpoint(settings: Settings, name: string, service: Service): Endpoint {
  // The host ignores case, takes ":" for "__", and files connection strings under their own prefix.
  const values = new Map<string, string>();
  for (const [key, value] of Object.entries(settings)) {
    const normal = key.toLowerCase().replaceAll(":", "__");
    if (value?.trim()) values.set(normal.replace(/^customconnstr_/, STRINGS), value.trim());
  }
  for (const setting of [`AzureWebJobs${name}`, name]) {
    const plain = setting.toLowerCase().replaceAll(":", "__");
    for (const section of [STRINGS + plain, plain]) {
      const text = values.get(section);
      if (text) return { service, setting, ...fromString(setting, text, service) };
      if ([...values.keys()].some((key) => key.startsWith(`${section}__`))) {
        const child: Lookup = (key) => values.get(`${section}__${key.toLowerCase()}`);
        return { service, setting, ...fromSection(setting, child, service) };
      }
    }
  }
  throw new Error(
    `The setting ${name} is missing. Set it to a storage connection string ` +
      `(UseDevelopmentStorage=true for Azurite), or set ${name}__accountName to use an identity.`,
  );
}

type Lookup = (key: string) => string | undefined;
type Resolved = Pick<Endpoint, "url" | "access">;

function fromString(setting: string, text: string, service: Service): Resolved {
  const fault = (what: string): Error => new Error(`The setting ${setting} ${what}.`);
  if (/^@Microsoft\.KeyVault\(/i.test(text)) {
    throw fault("is a Key Vault reference that Azure could not resolve");
  }
  const parts = new Map<string, string>();
  for (const part of text.split(";").filter((piece) => piece.trim())) {
    const [, key, value] = /^\s*([a-z]+)\s*=(.*)$/is.exec(part) ?? [];
    if (!key) throw fault("is not a connection string of the form Name=value;Name=value");
    parts.set(key.toLowerCase(), value?.trim() ?? "");
  }
  const part: Lookup = (key) => parts.get(key.toLowerCase()) || undefined;
  const address = (key: string): URL | undefined => parseUrl(part(key), `${key} in ${setting}`);

  if (parts.has("usedevelopmentstorage")) {
    if (part("UseDevelopmentStorage")?.toLowerCase() !== "true") {
      throw fault("has a UseDevelopmentStorage that is not true");
    }
    const { account, key, ports } = EMULATOR;
    const url = new URL(`/${account}`, address("DevelopmentStorageProxyUri") ?? "http://127.0.0.1");
    url.port = ports[service];
    return { url: bare(url), access: { type: "key", account, key } };
  }

  const account = part("AccountName");
  const key = part("AccountKey");
  const token = part("SharedAccessSignature")?.replace(/^\?/, "");
  let access: Access;
  if (key) {
    if (!account) throw fault("has an AccountKey but no AccountName");
    if (!/^[A-Za-z0-9+/]+={0,2}$/.test(key) || key.length % 4 !== 0) {
      throw fault("has an AccountKey that is not base64, and may have been cut short");
    }
    access = { type: "key", account, key };
  } else if (token) access = { type: "sas", token };
  else throw fault("has neither an AccountKey nor a SharedAccessSignature");

  const given = SERVICES.flatMap((other) => address(`${TITLES[other]}Endpoint`) ?? []);
  const url = address(`${TITLES[service]}Endpoint`) ?? sibling(given, service);
  if (url) return { url: bare(url), access };
  // An account named in the path is an emulator's, and Azure has no endpoint for it.
  if (!account || account === EMULATOR.account || given.some(({ pathname }) => pathname !== "/")) {
    throw fault(`has no ${TITLES[service]}Endpoint`);
  }
  const protocol = part("DefaultEndpointsProtocol")?.toLowerCase() ?? "https";
  if (!/^https?$/.test(protocol)) throw fault("has a DefaultEndpointsProtocol other than https");
  const suffix = part("EndpointSuffix") ?? "core.windows.net";
  if (!/^[a-z0-9.-]+$/i.test(suffix)) throw fault("has an EndpointSuffix that is not a domain");
  const label = accountLabel(account, `AccountName in ${setting}`);
  return { url: `${protocol}://${label}.${service}.${suffix}`, access };
}

function fromSection(setting: string, child: Lookup, service: Service): Resolved {
  const address = (key: string): URL | undefined => parseUrl(child(key), `${setting}__${key}`);
  const access: Access = { type: "identity", identity: readIdentity(setting, child) };
  const account = child("accountName");
  if (account) {
    const label = accountLabel(account, `${setting}__accountName`);
    return { url: `https://${label}.${service}.core.windows.net`, access };
  }
  const own = `${service}ServiceUri`;
  const others = [...SERVICES.map((other) => `${other}ServiceUri`), "serviceUri"];
  const alias = service === "queue" ? address("serviceUri") : undefined;
  const url =
    address(own) ??
    (alias && (sibling([alias], service) ?? alias)) ??
    sibling(
      others.flatMap((key) => address(key) ?? []),
      service,
    );
  if (!url)
    throw new Error(`The setting ${setting}__${own} or ${setting}__accountName is missing.`);
  if (url.searchParams.has("sig")) {
    return { url: bare(url), access: { type: "sas", token: url.search.slice(1) } };
  }
  if (url.protocol !== "https:") {
    throw new Error(`${setting}__${own} must be an https address, as it is sent a token.`);
  }
  return { url: bare(url), access };
}

function readIdentity(setting: string, child: Lookup): Identity {
  const credential = child("credential")?.toLowerCase();
  const clientId = child("clientId");
  const tenantId = child("tenantId");
  const clientSecret = child("clientSecret");
  if (credential === "managedidentity") {
    const resourceId = child("managedIdentityResourceId");
    if (clientId && resourceId) {
      throw new Error(
        `Set ${setting}__clientId or ${setting}__managedIdentityResourceId, not both.`,
      );
    }
    return { kind: "managed", clientId, resourceId };
  }
  if (credential === "workloadidentity") return { kind: "workload", clientId, tenantId };
  if (credential) {
    throw new Error(`${setting}__credential must be managedidentity or workloadidentity.`);
  }
  if (!clientSecret) return { kind: "default", clientId, tenantId };
  if (clientId && tenantId) return { kind: "secret", clientId, tenantId, clientSecret };
  throw new Error(`${setting}__clientSecret needs ${setting}__clientId and ${setting}__tenantId.`);
}

/** A service's address from that of another. Only on Azure's domains is it the same account. */
function sibling(known: URL[], service: Service): URL | undefined {
  const url = known.find(({ hostname }) => AZURE_HOST.test(hostname));
  if (!url) return undefined;
  const derived = new URL(url);
  derived.hostname = url.hostname.replace(AZURE_HOST, `$1.${service}.$2`);
  return derived;
}

function parseUrl(text: string | undefined, what: string): URL | undefined {
  if (text === undefined) return undefined;
  if (/^https?:\/\//i.test(text) && URL.canParse(text)) return new URL(text);
  throw new Error(`${what} is not an http or https address.`);
}

function accountLabel(account: string, what: string): string {
  if (/^[a-z0-9]{3,24}$/i.test(account)) return account.toLowerCase();
  throw new Error(`${what} is not a storage account's name of 3 to 24 letters and digits.`);
}

const bare = (url: URL): string => url.origin + url.pathname.replace(/\/+$/, "");
