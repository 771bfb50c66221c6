import { randomUUID } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import os from "node:os";
import path from "node:path";
import { TableClient } from "@azure/data-tables";
import { BlobServiceClient } from "@azure/storage-blob";
import { QueueServiceClient } from "@azure/storage-queue";
import { afterAll, beforeAll } from "vitest";
import type { Api } from "../../support/api.js";
import { fixture, type TestHost } from "../../support/host.js";
import { BaseRig, times } from "../../support/rig.js";
import { useAzurite } from "../../support/use-azurite.js";

export * from "../../support/rig.js";

/** Has the app's own timer sweep every two seconds. */
export const EAGER_SWEEP = { SWEEP_SCHEDULE: "*/2 * * * * *" };

export interface AppOptions {
  /** Default: the scripted fixture, which takes the next two. */
  app?: string;
  queues?: Record<string, object>;
  register?: object;
  env?: Record<string, string>;
  args?: string[];
}

export type Instance = TestHost & { api: Api };

/** One Azurite and any number of hosts, with a view of their storage and of what handlers did. */
export class Rig extends BaseRig {
  readonly hosts: Instance[] = [];
  readonly #folder = mkdtempSync(path.join(os.tmpdir(), "quayside-journal-"));

  constructor(
    private readonly options: AppOptions,
    readonly azurite: ReturnType<typeof useAzurite>,
  ) {
    super();
    writeFileSync(path.join(this.#folder, "journal"), "");
  }

  /** Stands between the hosts and Azurite, in a rig that asked for it. */
  get proxy() {
    return this.azurite.proxy;
  }

  /** The API of the oldest host that still runs. */
  get api() {
    return this.hosts[0].api;
  }

  async addHost(more: AppOptions = {}): Promise<Instance> {
    const { app = fixture("scripted"), queues, register, args } = { ...this.options, ...more };
    const host = await this.azurite.startHost({
      app,
      args,
      env: {
        JOURNAL_DIR: this.#folder,
        QUEUES: JSON.stringify(queues ?? {}),
        REGISTER: JSON.stringify(register ?? {}),
        ...this.options.env,
        ...more.env,
      },
    });
    this.hosts.push(host);
    return host;
  }

  async kill(host: Instance) {
    this.hosts.splice(this.hosts.indexOf(host), 1);
    await host.kill();
  }

  removeJournal() {
    rmSync(this.#folder, { recursive: true, force: true });
  }

  journal() {
    const lines = readFileSync(path.join(this.#folder, "journal"), "utf8").split("\n");
    return lines.slice(0, -1).map((line) => JSON.parse(line));
  }

  /** A closed gate, at which handlers can wait. */
  gate() {
    const gate = randomUUID();
    return { gate, open: () => writeFileSync(path.join(this.#folder, `gate-${gate}`), "") };
  }

  async storageQueue(name: string) {
    const service = QueueServiceClient.fromConnectionString(this.azurite.connectionString);
    const queue = service.getQueueClient(name);
    await queue.createIfNotExists();
    return queue;
  }

  /** How many messages a Storage queue holds, hidden ones too. */
  async depth(name: string) {
    return (await (await this.storageQueue(name)).getProperties()).approximateMessagesCount;
  }

  container(name = "quayside-jobs") {
    const service = BlobServiceClient.fromConnectionString(this.azurite.connectionString);
    return service.getContainerClient(name);
  }

  async blobNames(name?: string) {
    const container = this.container(name);
    const names: string[] = [];
    if (!(await container.exists())) return names;
    for await (const blob of container.listBlobsFlat()) names.push(blob.name);
    return names;
  }

  table() {
    const options = { allowInsecureConnection: true };
    return TableClient.fromConnectionString(this.azurite.connectionString, "quaysidejobs", options);
  }

  /** The rows in the shards of a queue. */
  async rows(queue: string) {
    const table = this.table();
    await table.createTable();
    const rows = [];
    for await (const row of table.listEntities()) rows.push(row);
    return rows.filter(({ partitionKey }) => partitionKey.slice(1) === `|${queue}`);
  }
}

/** A rig for the tests of one file. */
export function useRig({
  hosts = 1,
  proxied = false,
  ...options
}: AppOptions & { hosts?: number; proxied?: boolean }) {
  // Hooks end in reverse order, so the journal goes after the hosts that write to it.
  afterAll(() => rig.removeJournal());
  const rig = new Rig(options, useAzurite({ proxied }));
  beforeAll(() => Promise.all(times(hosts, () => rig.addHost())));
  return rig;
}
