/**
 * The Table service's wire format, which is the only one that Quayside writes itself. The SDK's
 * methods build a client for each transaction and run a pipeline for each operation in it, and this
 * takes a quarter of their CPU. The SDK's pipeline still signs, traces and sends each request, and
 * a test holds the requests to what those methods send.
 */
import { randomUUID } from "node:crypto";
import { toBase64 } from "../../base/text.js";
import type { Fields, Operation, Range, Row } from "../store.js";

export interface WireRequest {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** From the service's address, with any query. */
  path: string;
  headers: Record<string, string>;
  /** A long one is bytes, which the garbage collector need not move while the request is open. */
  body?: string | Buffer;
}

/** A refusal by the service, in the shape of the SDKs' errors. */
export class ServiceError extends Error {
  constructor(
    readonly statusCode: number,
    readonly code: string | undefined,
    /** The operation at fault, in a transaction. */
    readonly index = 0,
  ) {
    super(`The service answered ${statusCode}.`);
  }
}

export type Entity = Record<string, unknown>;

const JSON_TYPE = "application/json";
const ACCEPT = `${JSON_TYPE};odata=minimalmetadata`;
const READ_HEADERS = { Accept: ACCEPT, DataServiceVersion: "3.0" };
const WRITE_HEADERS = { "Content-Type": JSON_TYPE, DataServiceVersion: "3.0", Accept: JSON_TYPE };
const CREATE_HEADERS = { "Content-Type": `${JSON_TYPE};odata=nometadata`, ...READ_HEADERS };
const INSERT_HEADERS = { ...CREATE_HEADERS, Prefer: "return-no-content" };
const CURSOR_PARTS = ["NextPartitionKey", "NextRowKey"];
const SYSTEM_PROPERTIES = new Set(["PartitionKey", "RowKey", "Timestamp"]);

const literal = (text: string): string => `'${text.replaceAll("'", "''")}'`;

const rowPath = (table: string, partition: string, key: string): string =>
  `/${table}(PartitionKey=${encodeURIComponent(literal(partition))},RowKey=${encodeURIComponent(literal(key))})`;

export function createRequest(table: string): WireRequest {
  const body = JSON.stringify({ TableName: table });
  return { method: "POST", path: "/Tables", headers: CREATE_HEADERS, body };
}

export function getRequest(table: string, partition: string, key: string): WireRequest {
  return { method: "GET", path: rowPath(table, partition, key), headers: READ_HEADERS };
}

export function listRequest(table: string, partition: string, range: Range): WireRequest {
  const filter = `PartitionKey eq ${literal(partition)} and RowKey ge ${literal(range.from)} and RowKey lt ${literal(range.to)}`;
  return queryRequest(table, filter, range.limit, range.cursor);
}

export function partitionRequest(
  table: string,
  after: string,
  before: string,
  cursor?: string,
): WireRequest {
  const filter = `PartitionKey gt ${literal(after)} and PartitionKey lt ${literal(before)}`;
  return queryRequest(table, filter, 1, cursor);
}

/** A cursor is the query that continues the read. */
function queryRequest(table: string, filter: string, top: number, cursor?: string): WireRequest {
  const next = new URLSearchParams(cursor);
  let path = `/${table}()?$top=${top}&$filter=${encodeURIComponent(filter).replaceAll("'", "%27")}`;
  for (const name of CURSOR_PARTS) {
    const value = next.get(name);
    if (value) path += `&${name}=${encodeURIComponent(value)}`;
  }
  return { method: "GET", path, headers: READ_HEADERS };
}

export function readCursor(header: (name: string) => string | undefined): string | undefined {
  const next = new URLSearchParams();
  for (const name of CURSOR_PARTS) {
    const value = header(`x-ms-continuation-${name}`);
    if (value) next.set(name, value);
  }
  return next.toString() || undefined;
}

export function deleteRequest(
  table: string,
  partition: string,
  key: string,
  etag: string,
): WireRequest {
  const headers = { ...READ_HEADERS, "If-Match": etag };
  return { method: "DELETE", path: rowPath(table, partition, key), headers };
}

export function writeRequest(table: string, partition: string, operation: Operation): WireRequest {
  const { key } = operation;
  if (operation.type === "delete") return deleteRequest(table, partition, key, "*");
  const body = writeEntity(partition, key, operation.fields);
  if (operation.type === "insert") {
    return { method: "POST", path: `/${table}`, headers: INSERT_HEADERS, body };
  }
  const path = rowPath(table, partition, key);
  return operation.type === "upsert"
    ? { method: "PUT", path, headers: WRITE_HEADERS, body }
    : { method: "PATCH", path, headers: { ...WRITE_HEADERS, "If-Match": operation.etag }, body };
}

/** Field names have been checked, and base64 needs no escaping, which is dear on long text. */
function writeEntity(partition: string, key: string, fields: Fields): string {
  let json = `{"PartitionKey":${JSON.stringify(partition)},"RowKey":${JSON.stringify(key)}`;
  for (const name in fields) {
    const value = fields[name] as Fields[string];
    json +=
      typeof value === "string"
        ? `,"${name}":${JSON.stringify(value)}`
        : `,"${name}":"${toBase64(value)}","${name}@odata.type":"Edm.Binary"`;
  }
  return `${json}}`;
}

export function readEntity(entity: Entity): Row {
  const fields: Fields = {};
  for (const [name, value] of Object.entries(entity)) {
    if (typeof value !== "string" || name.includes(".") || SYSTEM_PROPERTIES.has(name)) continue;
    const binary = entity[`${name}@odata.type`] === "Edm.Binary";
    // A small Buffer is a view of a pool that other data shares, so it is copied out.
    fields[name] = binary ? new Uint8Array(Buffer.from(value, "base64")) : value;
  }
  return { key: entity.RowKey as string, etag: entity["odata.etag"] as string, fields };
}

export function transactionRequest(serviceUrl: string, writes: WireRequest[]): WireRequest {
  const batch = `batch_${randomUUID()}`;
  const changeset = `changeset_${randomUUID()}`;
  const parts = [`--${batch}\r\ncontent-type: multipart/mixed; boundary=${changeset}\r\n\r\n\r\n`];
  const partStart = `--${changeset}\r\ncontent-type: application/http\r\ncontent-transfer-encoding: binary\r\n\r\n`;
  for (const { method, path, headers, body } of writes) {
    parts.push(partStart, method, " ", serviceUrl, path, " HTTP/1.1\r\n");
    for (const [name, value] of Object.entries(headers)) parts.push(`${name}: ${value}\r\n`);
    parts.push("\r\n\r\n");
    if (body) parts.push(body as string, "\r\n");
  }
  parts.push(`--${changeset}--\r\n--${batch}--\r\n`);
  const body = Buffer.from(parts.join(""));
  const headers = {
    Accept: JSON_TYPE,
    "Accept-Charset": "UTF-8",
    DataServiceVersion: "3.0;",
    MaxDataServiceVersion: "3.0;NetFx",
    "Content-Type": `multipart/mixed; boundary=${batch}`,
  };
  return { method: "POST", path: "/$batch", headers, body };
}

/** The ETags by position. A failed transaction is answered 202, with its one failure inside. */
export function readTransaction(body: string, operations: Operation[]): string[] {
  const replies = body.split("\nHTTP/1.1 ").slice(1);
  const etags = replies.map((reply) => {
    const status = Number(reply.slice(0, 3));
    if (status >= 300) throw readError(status, reply);
    return /\netag: *([^\r\n]+)/i.exec(reply)?.[1];
  });
  if (etags.length !== operations.length) throw incomplete();
  return operations.map((operation, index) => writtenEtag(operation, etags[index]));
}

export function writtenEtag(operation: Operation, etag: string | undefined): string {
  if (operation.type === "delete") return "";
  if (!etag) throw incomplete();
  return etag;
}

/** The body is JSON, or XML for a refusal made before the request is read, such as a 403. */
export function readError(status: number, body: string, headerCode?: string): ServiceError {
  const code = headerCode ?? /(?:"code" *: *"|<(?:m:)?code>)(\w+)/i.exec(body)?.[1];
  const index = /(?:"value" *: *"|<(?:m:)?message[^>]*>)(\d+):/i.exec(body)?.[1];
  return new ServiceError(status, code, Number(index ?? 0));
}

const incomplete = (): ServiceError => new ServiceError(200, "IncompleteReply");
