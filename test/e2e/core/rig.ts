import { randomUUID } from "node:crypto";
import { ContainerClient } from "@azure/storage-blob";
import { QueueClient } from "@azure/storage-queue";
import { afterAll, beforeAll } from "vitest";
import { openHost } from "../../host/helpers.js";
import type { Api } from "../../support/api.js";
import { tempFolder } from "../../support/folder.js";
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
  /** Has the hosts run in this process, which costs less. They then take no `args` and no signal. */
  inProcess?: boolean;
}

export type Instance = TestHost & { api: Api };

/** One Azurite and any number of hosts, with a view of their storage and of what handlers did. */
export class Rig extends BaseRig {
  readonly hosts: Instance[] = [];

  constructor(
    private readonly options: AppOptions,
    private readonly folder: ReturnType<typeof tempFolder>,
    readonly azurite: ReturnType<typeof useAzurite>,
  ) {
    super();
    folder.write("journal", "");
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
    const { queues = {}, register = {}, inProcess, ...rest } = { ...this.options, ...more };
    const env = {
      JOURNAL_DIR: this.folder.dir,
      QUEUES: JSON.stringify(queues),
      REGISTER: JSON.stringify(register),
      ...this.options.env,
      ...more.env,
    };
    const options = { app: fixture("scripted"), ...rest, env };
    const host = await this.azurite.startHost(options, inProcess ? openHost : undefined);
    this.hosts.push(host);
    return host;
  }

  async kill(host: Instance) {
    this.hosts.splice(this.hosts.indexOf(host), 1);
    await host.kill();
  }

  journal() {
    const lines = this.folder.read("journal").split("\n");
    return lines.slice(0, -1).map((line) => JSON.parse(line));
  }

  /** A closed gate, at which handlers can wait. */
  gate() {
    const gate = randomUUID();
    return { gate, open: () => this.folder.write(`gate-${gate}`, "") };
  }

  async storageQueue(name: string) {
    const queue = new QueueClient(this.azurite.connectionString, name);
    await queue.createIfNotExists();
    return queue;
  }

  /** How many messages a Storage queue holds, hidden ones too. */
  async depth(name: string) {
    return (await (await this.storageQueue(name)).getProperties()).approximateMessagesCount;
  }

  container(name: string) {
    return new ContainerClient(this.azurite.connectionString, name);
  }

  async blobNames(container: string) {
    const names: string[] = [];
    for await (const blob of this.container(container).listBlobsFlat()) names.push(blob.name);
    return names;
  }
}

/** A rig for the tests of one file. */
export function useRig({ hosts = 1, proxied = false, ...options }) {
  // Hooks end in reverse order, so the journal goes after the hosts that write to it.
  const rig = new Rig(options, tempFolder(afterAll), useAzurite({ proxied }));
  beforeAll(() => Promise.all(times(hosts, () => rig.addHost())));
  return rig;
}
