import tls from "node:tls";
import { afterAll, beforeAll, vi } from "vitest";
import { openAccount, type TestAccount } from "./account.js";
import { apiAt } from "./api.js";
import { startUnsavedAzurite } from "./azurite.js";
import { type FaultProxy, startFaultProxy } from "./fault-proxy.js";
import { tempFolder } from "./folder.js";
import { startHost, type TestHost, type TestHostOptions } from "./host.js";
import { certificate } from "./listen.js";

/**
 * A storage account for the tests of a file or a suite. The hosts that it starts end with those
 * tests. With `proxied`, the hosts reach it through `proxy`. Its fields are set in a `beforeAll`.
 */
export function useAzurite({ proxied = false, open = async () => openAccount() } = {}) {
  const hosts: TestHost[] = [];
  const azurite = {
    ...({} as TestAccount & { proxy: FaultProxy }),
    async startHost(options: TestHostOptions, start = startHost) {
      const { connectionString } = azurite.proxy ?? azurite;
      const host = await start({ storage: connectionString, ...options });
      hosts.push(host);
      return { ...host, api: apiAt(host.url) };
    },
  };
  beforeAll(async () => {
    Object.assign(azurite, await open());
    if (proxied) azurite.proxy = await startFaultProxy(azurite);
  });
  afterAll(async () => {
    await Promise.all(hosts.map((host) => host.kill()));
    await azurite.proxy?.stop();
    await azurite.close?.();
  });
  return azurite;
}

/** An Azurite that wants HTTPS and a token, with a certificate that this process trusts. */
export function useAzuriteByIdentity() {
  const args = ["--oauth", "basic"];
  const { write } = tempFolder(afterAll);
  beforeAll(async () => {
    const { cert, key } = await certificate("127.0.0.1");
    args.push("--cert", write("cert.pem", cert), "--key", write("key.pem", key));
    // Node 20 cannot be told to trust a certificate once it has started.
    const { connect } = tls;
    vi.spyOn(tls, "connect").mockImplementation((options) =>
      connect({ ...(options as tls.ConnectionOptions), ca: cert }),
    );
  });
  async function open() {
    const { stop, ...azurite } = await startUnsavedAzurite({ args });
    return { ...azurite, name: "devstoreaccount1", close: stop };
  }
  return useAzurite({ open });
}

/** A token for that Azurite, which checks a token's claims and not its signature. */
export function tokenFor(aud = "https://storage.azure.com") {
  const now = Math.floor(Date.now() / 1000) - 60;
  const iss = "https://sts.windows.net/tenant/";
  const claims = { aud, iss, iat: now, nbf: now, exp: now + 3600 };
  const parts = [{ alg: "HS256", typ: "JWT" }, claims, "unsigned"];
  const encoded = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"));
  return { token: encoded.join("."), expiresOnTimestamp: claims.exp * 1000 };
}
