import {
  createDefaultHttpClient,
  createHttpHeaders,
  createPipelineRequest,
  type Pipeline,
  type PipelineResponse,
} from "@azure/core-rest-pipeline";
import { AzureNamedKeyCredential, TableClient } from "@azure/data-tables";
import { ConflictError, type Operation, type Page, type Table } from "../store.js";
import { hasCode, ignoring } from "./failure.js";
import { creatingOn, type Link } from "./link.js";
import type { Send } from "./requests.js";
import * as wire from "./table-wire.js";

const API_VERSION = "2019-02-02";
const NO_TABLE = "TableNotFound";
const NO_ROW = ["ResourceNotFound", "EntityNotFound"];
const CHANGED = "UpdateConditionNotSatisfied";

/** The SDK's own pipeline, less its retries and its parsing of replies. */
function pipelineOf({ url, sharedKey, token, agent }: Link, table: string): Pipeline {
  const credential = sharedKey && new AzureNamedKeyCredential(sharedKey.account, sharedKey.key);
  const { pipeline } = credential
    ? new TableClient(url, table, credential, { agent })
    : token
      ? new TableClient(url, table, token, { agent })
      : new TableClient(url, table, { agent });
  pipeline.removePolicy({ phase: "Retry" });
  pipeline.removePolicy({ phase: "Deserialize" });
  return pipeline;
}

export function openTable(link: Link, table: string): Table {
  const { requests } = link;
  const [serviceUrl = "", signature] = link.url.split("?");
  const pipeline = pipelineOf(link, table);
  const httpClient = createDefaultHttpClient();

  function sending({ method, path, headers, body }: wire.WireRequest): Send<PipelineResponse> {
    const query = signature ? (path.includes("?") ? "&" : "?") + signature : "";
    return async ({ abortSignal }) => {
      const request = createPipelineRequest({
        method,
        url: serviceUrl + path + query,
        headers: createHttpHeaders({ ...headers, "x-ms-version": API_VERSION }),
        body,
        abortSignal,
        allowInsecureConnection: true,
      });
      const reply = await pipeline.sendRequest(httpClient, request);
      if (reply.status < 300) return reply;
      throw wire.readError(reply.status, text(reply), reply.headers.get("x-ms-error-code"));
    };
  }

  const creating = creatingOn(NO_TABLE, () =>
    requests
      .retrying("create", sending(wire.createRequest(table)))
      .catch(ignoring("TableAlreadyExists")),
  );

  function commitOnce(partition: string, operations: Operation[]): Promise<string[]> {
    const [only] = operations;
    if (only && operations.length === 1) {
      const send = sending(wire.writeRequest(table, partition, only));
      return requests.once(only.type, async (context) => [
        wire.writtenEtag(only, (await send(context)).headers.get("etag")),
      ]);
    }
    const writes = operations.map((operation) => wire.writeRequest(table, partition, operation));
    const send = sending(wire.transactionRequest(serviceUrl, writes));
    return requests.once("transaction", async (context) =>
      wire.readTransaction(text(await send(context)), operations),
    );
  }

  const probe = sending(wire.getRequest(table, "probe", "probe"));

  async function query(request: wire.WireRequest, urgent = false): Promise<Page<wire.Entity>> {
    const send = sending(request);
    const answer = urgent ? requests.retrying("list", send) : requests.page(send, probe);
    const reply = await answer.catch(ignoring(NO_TABLE));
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
      const { items, cursor } = await query(
        wire.listRequest(table, partition, range),
        range.urgent,
      );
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
        throw new ConflictError((error as wire.ServiceError).index);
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
