import { mkdirSync } from "node:fs";
import path from "node:path";
import { inject } from "vitest";
import { connectionStringFor } from "../../cli/dev/azurite.js";

export type TestAccount = ReturnType<typeof openAccount>;

/** An empty storage account, on the Azurite of this test worker. */
export function openAccount() {
  const { ports: all, accounts, takenIn } = inject("azurites");
  const ports = all[Number(process.env.VITEST_POOL_ID) % all.length];
  const name = accounts.find((account) => {
    try {
      mkdirSync(path.join(takenIn, account));
      return true;
    } catch {
      return false;
    }
  });
  if (!name) throw new Error("Every test account has been used. Start Vitest again.");
  const connectionString = connectionStringFor(ports, name);
  return {
    name,
    ports,
    connectionString,
    /** Deletes its queues, since Azurite slows down with each message that any account holds. */
    async close() {
      const { QueueServiceClient } = await import("@azure/storage-queue");
      const service = QueueServiceClient.fromConnectionString(connectionString);
      for await (const queue of service.listQueues()) await service.deleteQueue(queue.name);
    },
  };
}
