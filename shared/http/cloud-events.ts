/** Reads CloudEvents in the three modes of their HTTP binding, and Event Grid's own schema. */
import { Base64 } from "js-base64";
import { z } from "zod";
import { isJsonType } from "../base/content-type.js";
import { asRefusal, checked, Refusal } from "../base/errors.js";
import { checkSyntaxInTurns, splitJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import { BYTES_TYPE, jsonPayload, payloadOf, strictText, type Payload } from "../base/payload.js";
import { quote } from "../base/text.js";
import type { JobRequest } from "../enqueue/new-job.js";
import { tooManyJobs } from "../enqueue/submit.js";
import { eventKey } from "../features/webhooks/event-key.js";
import { RoutingKey } from "../model/patterns.js";
import { headerTexts } from "./request.js";
import type { RequestHeaders } from "./route.js";

/** Its `options` hold only the key, and its `routingKey` is the event's type. */
export type Event = JobRequest & { options: { key?: string } };

type Attributes = Record<string, string>;

/** Each member of a JSON object, as its exact text. */
type Members = Map<string, string>;

const Routed = z.object({ type: RoutingKey });
const REQUIRED = ["specversion", "id", "source", "type"];

/** One event, or a batch with a refusal in the place of each faulty one; none for other bodies. */
export async function readEvents(
  headers: RequestHeaders,
  body: Payload,
): Promise<Event | (Event | Refusal)[] | undefined> {
  const type = body.contentType.toLowerCase();
  if (type.startsWith("application/cloudevents")) {
    if (!/^application\/cloudevents(-batch)?\+json\s*(;|$)/.test(type)) {
      throw new Refusal("unsupported_encoding", "Structured CloudEvents must be in JSON.");
    }
    const text = strictText(body);
    if (type.startsWith("application/cloudevents-batch")) {
      return readBatch(text, (source) => structured(membersOf(source)));
    }
    const members = membersOf(text);
    await checkSyntaxInTurns(text);
    return structured(members);
  }
  if (headers.has("ce-specversion") || headers.has("ce-id")) return binary(headers, body);
  return headers.has("aeg-event-type") ? readBatch(strictText(body), gridEvent) : undefined;
}

function invalid(detail: string): Refusal {
  return new Refusal("invalid_request", detail);
}

async function readBatch(
  text: string,
  read: (source: string) => Event,
): Promise<(Event | Refusal)[]> {
  if (!/^\s*\[/.test(text)) throw invalid("A batch of events is a JSON array.");
  const sources: string[] = [];
  splitJson(text, (source) => {
    if (sources.push(source) > MAX.batchJobs) throw tooManyJobs();
  });
  await checkSyntaxInTurns(text);
  return sources.map((source) => {
    try {
      return read(source);
    } catch (error) {
      return asRefusal(error);
    }
  });
}

function eventOf(attributes: Attributes, payload: Payload | undefined): Event {
  const missing = REQUIRED.filter((name) => !attributes[name]);
  if (missing.length > 0) throw invalid(`The CloudEvent lacks its ${missing.join(", ")}.`);
  const { specversion = "", source = "", id, type } = attributes;
  if (specversion !== "1.0") {
    throw invalid(`The specversion of a CloudEvent must be "1.0", not ${quote(specversion)}.`);
  }
  // The content type belongs to the payload, as it does in binary mode.
  const { datacontenttype, ...rest } = attributes;
  return {
    payload: payload?.bytes.length ? payload : jsonPayload("null"),
    // With no space left in the source, no two pairs of source and id share a key.
    options: { key: eventKey(`${source.replace(/[% ]/g, encodeURIComponent)} ${id}`) },
    routingKey: checked(Routed, { type }).type,
    headers: Object.fromEntries(Object.entries(rest).map(([name, value]) => [`ce-${name}`, value])),
  };
}

function binary(headers: RequestHeaders, body: Payload): Event {
  const attributes = Object.entries(headerTexts(headers))
    .filter(([name]) => name.startsWith("ce-"))
    .map(([name, value]) => [name.slice("ce-".length), decodeHeader(name, value)] as const);
  return eventOf(Object.fromEntries(attributes), body);
}

/** A lone `%` stays as it is, since some SDKs escape nothing. */
function decodeHeader(name: string, value: string): string {
  const unquoted = /^"(.*)"$/.exec(value)?.[1]?.replace(/\\(.)/g, "$1") ?? value;
  try {
    return unquoted.replace(/(%[\da-f]{2})+/gi, decodeURIComponent);
  } catch {
    throw invalid(`The header ${quote(name)} is not percent-encoded UTF-8.`);
  }
}

/** More attributes than this could never fit an event's headers. */
const MOST_MEMBERS = MAX.headerBytes / 8;

/** `null` stands for a member that was left out. */
function membersOf(text: string, only?: string[]): Members {
  if (!/^\s*\{/.test(text)) throw invalid("A structured CloudEvent is a JSON object.");
  const members: Members = new Map();
  splitJson(text, (source, name) => {
    if (source === "null" || (only && !only.includes(name))) return;
    if (members.set(name, source).size <= MOST_MEMBERS) return;
    throw new Refusal("too_large", `An event's headers may have ${MAX.headerBytes} bytes at most.`);
  });
  return members;
}

/** A string's value, or any other value as it was written. */
function textOf(source: string): string {
  return source.startsWith('"') ? (JSON.parse(source) as string) : source;
}

function structured(members: Members): Event {
  const entries = [...members]
    .filter(([name]) => name !== "data" && name !== "data_base64")
    .map(([name, source]) => [name.toLowerCase(), textOf(source)] as const);
  const attributes = Object.fromEntries(entries);
  return eventOf(attributes, dataOf(members, attributes.datacontenttype));
}

function dataOf(members: Members, type: string | undefined): Payload | undefined {
  const data = members.get("data");
  const encoded = members.get("data_base64");
  if (encoded !== undefined) {
    if (data !== undefined) throw invalid("A CloudEvent has data or data_base64, but not both.");
    const base64 = textOf(encoded);
    try {
      // `atob` refuses what is not base64, where other decoders skip it.
      atob(base64);
    } catch {
      throw invalid("The data_base64 of the CloudEvent is not base64.");
    }
    return { bytes: Base64.toUint8Array(base64), contentType: type || BYTES_TYPE };
  }
  if (data === undefined) return undefined;
  // Whatever its charset was, text that has passed through JSON is stored as UTF-8.
  const contentType = type?.replace(/(;\s*charset=)[^;]*/i, "$1utf-8");
  if (contentType && isJsonType(contentType)) return payloadOf(data, contentType);
  const isText = contentType && data.startsWith('"') && data !== '""';
  return isText ? payloadOf(textOf(data), contentType) : jsonPayload(data);
}

const GRID_NAMES = {
  id: "id",
  topic: "source",
  eventType: "type",
  subject: "subject",
  eventTime: "time",
  dataVersion: "dataversion",
  data: "data",
};

/** Event Grid drops what gets a 400, so an event in a custom schema is kept whole, with no key. */
function gridEvent(source: string): Event {
  const members = source.startsWith("{") ? membersOf(source, Object.keys(GRID_NAMES)) : undefined;
  if (!members || !["id", "topic", "eventType"].every((name) => textOf(members.get(name) ?? ""))) {
    return { payload: jsonPayload(source), options: {} };
  }
  const renamed: Members = new Map([["specversion", '"1.0"']]);
  for (const [own, name] of Object.entries(GRID_NAMES)) {
    const value = members.get(own);
    if (value !== undefined) renamed.set(name, value);
  }
  return structured(renamed);
}
