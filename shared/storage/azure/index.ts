/** The store on Azure Storage. Each SDK is loaded on first use, to keep start-up quick. */
import * as limits from "../limits.js";
import { ConflictError, DEFAULT_CONNECTION, type MessageQueue, type Store } from "../store.js";
import { resolveEndpoint, type Service, type Settings } from "./connection.js";
import { createCredential, withOwnDeadline, type TokenCredential } from "./credential.js";
import { toStorageError } from "./failure.js";
import type { Link } from "./link.js";
import type { RequestListener } from "./requests.js";

export { checkConnection, type Settings } from "./connection.js";

export interface AzureStoreOptions {
  /** 3 to 15 lower-case letters and digits, starting with a letter. */
  namespace: string;
  /** The blob container, in place of the namespace's own. */
  container?: string | undefined;
  /** App settings, such as `process.env`. A connection is read from them on its first use. */
  settings: Settings;
  /** For identity connections, in place of the credential that the settings describe. */
  credential?: TokenCredential | undefined;
  /** Called once for each HTTP request, retries included. */
  onRequest?: RequestListener | undefined;
}

/** Runs one call on a service's client, and turns the SDK's errors into `StorageError`. */
type Use<Client> = <T>(call: (client: Client) => Promise<T>) => Promise<T>;

export function createAzureStore(options: AzureStoreOptions): Store {
  const { namespace, container = `${namespace}-jobs`, settings, onRequest } = options;
  if (!/^[a-z][a-z0-9]{2,14}$/.test(namespace)) {
    throw new Error(
      `The namespace ${JSON.stringify(namespace)} must be 3 to 15 lower-case letters and digits, ` +
        "starting with a letter.",
    );
  }
  const credentials = new Map<string, Promise<TokenCredential>>();

  function lazily<Client>(
    connection: string,
    service: Service,
    open: (link: Link) => Promise<Client>,
  ): Use<Client> {
    let opened: Promise<Use<Client>> | undefined;
    async function connect(): Promise<Use<Client>> {
      const endpoint = resolveEndpoint(settings, connection, service);
      const { access, setting } = endpoint;
      let token: TokenCredential | undefined;
      if (access.type === "identity") {
        const credential =
          options.credential ??
          (await cached(credentials, setting, () => createCredential(access.identity)));
        token = withOwnDeadline(credential, setting);
      }
      const { createLink } = await import("./link.js");
      const client = await open(createLink(endpoint, token, onRequest));
      return (call) =>
        call(client).catch((error: unknown) => {
          throw error instanceof ConflictError ? error : toStorageError(error, endpoint);
        });
    }
    return async (call) => (await (opened ??= connect()))(call);
  }

  const useTable = lazily(DEFAULT_CONNECTION, "table", async (link) =>
    (await import("./table.js")).openTable(link, `${namespace}jobs`),
  );
  const useBlobs = lazily(DEFAULT_CONNECTION, "blob", async (link) =>
    (await import("./blobs.js")).openBlobs(link, container),
  );
  const accounts = new Map<string, Use<(name: string) => MessageQueue>>();

  return {
    table: {
      async get(partition, key) {
        limits.checkKey(partition);
        limits.checkKey(key);
        return useTable((table) => table.get(partition, key));
      },
      async list(partition, range) {
        limits.checkRange(partition, range);
        return useTable((table) => table.list(partition, range));
      },
      nextPartition: (after, before) => useTable((table) => table.nextPartition(after, before)),
      async commit(partition, operations) {
        limits.checkTransaction(partition, operations);
        return useTable((table) => table.commit(partition, operations));
      },
      async delete(partition, key, etag) {
        limits.checkKey(partition);
        limits.checkKey(key);
        limits.checkEtag(etag);
        return useTable((table) => table.delete(partition, key, etag));
      },
    },
    blobs: {
      async put(name, bytes) {
        limits.checkBlobName(name);
        return useBlobs((blobs) => blobs.put(name, bytes));
      },
      async get(name) {
        limits.checkBlobName(name);
        return useBlobs((blobs) => blobs.get(name));
      },
      async delete(name) {
        limits.checkBlobName(name);
        return useBlobs((blobs) => blobs.delete(name));
      },
      list: (prefix, cursor) => useBlobs((blobs) => blobs.list(prefix, cursor)),
    },
    queue(name, connection = DEFAULT_CONNECTION) {
      limits.checkQueueName(name);
      const useQueues = cached(accounts, connection, () =>
        lazily(connection, "queue", async (link) => (await import("./queue.js")).openQueues(link)),
      );
      return {
        async send(text, delaySeconds = 0) {
          limits.checkSend(text, delaySeconds);
          if (/[\r\n]/.test(text)) {
            throw new Error("The SDK drops a message's line breaks, so send it as base64.");
          }
          return useQueues((queue) => queue(name).send(text, delaySeconds));
        },
        async receive(max, hideSeconds) {
          limits.checkReceive(max, hideSeconds);
          return useQueues((queue) => queue(name).receive(max, hideSeconds));
        },
        delete: (message) => useQueues((queue) => queue(name).delete(message)),
        count: () => useQueues((queue) => queue(name).count()),
      };
    },
  };
}

function cached<T>(cache: Map<string, T>, key: string, make: () => T): T {
  const value = cache.get(key) ?? make();
  cache.set(key, value);
  return value;
}
