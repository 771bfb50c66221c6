import { createHmac, createSecretKey } from "node:crypto";
import type { PipelinePolicy, PipelineResponse } from "@azure/core-rest-pipeline";
import { ConflictError, type Operation, type Page, type Table } from "../store.js";
import { hasCode, ignoring } from "./failure.js";
import { creatingOn, type Link, type SharedKey } from "./link.js";
import { createSender } from "./send.js";
import * as wire from "./table-wire.js";
import type { ServiceError, WireRequest } from "./wire.js";

const API_VERSION = "2019-02-02";
const NO_TABLE = "TableNotFound";
const NO_ROW = ["ResourceNotFound", "EntityNotFound"];
const CHANGED = "UpdateConditionNotSatisfied";

/**
 * The Table service's "Shared Key Lite" scheme. It signs only the second and the path, so all the
 * transactions of one second share a signature.
 */
function signWith({ account, key }: SharedKey): PipelinePolicy {
  const secret = createSecretKey(key, "base64");
  let last = { second: 0, url: "", date: "", signature: "" };
  return {
    name: "sharedKeyLite",
    sendRequest(request, next) {
      const { url, headers } = request;
      const second = Math.floor(Date.now() / 1000);
      if (second !== last.second || url !== last.url) {
        const date = new Date(1000 * second).toUTCString();
        const signed = `${date}\n/${account}${new URL(url).pathname}`;
        const signature = createHmac("sha256", secret).update(signed).digest("base64");
        last = { second, url, date, signature };
      }
      headers.set("x-ms-date", last.date);
      headers.set("Authorization", `SharedKeyLite ${account}:${last.signature}`);
      return next(request);
    },
  };
}

export function openTable(link: Link, table: string): Table {
  const { requests } = link;
  const [serviceUrl = ""] = link.url.split("?");
  const sending = createSender(link, API_VERSION, signWith);

  const creating = creatingOn(NO_TABLE, () =>
    requests
      .retrying("create", sending(wire.createRequest(table)))
      .catch(ignoring("TableAlreadyExists")),
  );

  function commitOnce(partition: string, operations: Operation[]): Promise<string[]> {
    const [only] = operations;
    if (only && operations.length === 1) {
      const send = sending(wire.writeRequest(table, partition, only));
      return requests.once(only.type, async (attempt) => [
        wire.writtenEtag(only, (await send(attempt)).headers.get("etag")),
      ]);
    }
    const writes = operations.map((operation) => wire.writeRequest(table, partition, operation));
    const send = sending(wire.transactionRequest(serviceUrl, writes));
    return requests.once("transaction", async (attempt) =>
      wire.readTransaction(text(await send(attempt)), operations),
    );
  }

  async function query(request: WireRequest): Promise<Page<wire.Entity>> {
    const reply = await requests.retrying("list", sending(request)).catch(ignoring(NO_TABLE));
    if (!reply) return { items: [] };
    const { value } = JSON.parse(text(reply)) as { value: wire.Entity[] };
    return { items: value, cursor: wire.readCursor((name) => reply.headers.get(name)) };
  }

  return {
    async get(partition, key) {
      const reply = await requests
        .retrying("get", sending(wire.getRequest(table, partition, key)))
        .catch(ignoring(NO_TABLE, ...NO_ROW));
      return reply && wire.readEntity(JSON.parse(text(reply)) as wire.Entity);
    },
    async list(partition, range) {
      const { items, cursor } = await query(wire.listRequest(table, partition, range));
      return { items: items.map(wire.readEntity), cursor };
    },
    async nextPartition(after, before) {
      let page: Page<wire.Entity> | undefined;
      do page = await query(wire.partitionRequest(table, after, before, page?.cursor));
      while (page.items.length === 0 && page.cursor !== undefined);
      return page.items[0]?.PartitionKey as string | undefined;
    },
    async commit(partition, operations) {
      try {
        return await creating(() => commitOnce(partition, operations));
      } catch (error) {
        if (!hasCode(error, "EntityAlreadyExists", CHANGED, ...NO_ROW)) throw error;
        throw new ConflictError((error as ServiceError).index);
      }
    },
    async delete(partition, key, etag) {
      // Repeated after a lost reply, it would find the row gone and deny having deleted it.
      const reply = await requests
        .once("delete", sending(wire.deleteRequest(table, partition, key, etag)))
        .catch(ignoring(NO_TABLE, CHANGED, ...NO_ROW));
      return reply !== undefined;
    },
  };
}

const text = (reply: PipelineResponse): string => reply.bodyAsText ?? "";
