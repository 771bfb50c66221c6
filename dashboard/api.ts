/** Requests to the operator's routes, and the key that they carry. */
import { QuaysideError } from "../shared/client/error.js";
import { createTransport, type ApiRequest } from "../shared/client/transport.js";
import { createStore } from "./store.js";

/** The page is `<root>/ui`, whatever prefixes the host and the app have. */
const apiRoot = location.origin + location.pathname.replace(/\/ui\/?$/i, "");

const KEY_ITEM = `quayside key ${apiRoot}`;

/** A browser that blocks site data refuses session storage. The key then lasts until a reload. */
function inSession<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

/** `locked` once the app has refused a request, with or without a key. */
export const access = createStore<{ key?: string; locked: boolean }>({
  key: inSession((storage) => storage.getItem(KEY_ITEM)) ?? undefined,
  locked: false,
});

export function setKey(key: string | undefined): void {
  inSession((storage) => (key ? storage.setItem(KEY_ITEM, key) : storage.removeItem(KEY_ITEM)));
  access.set({ key, locked: !key });
}

export function hasCode(error: unknown, code: string): boolean {
  return error instanceof QuaysideError && error.code === code;
}

/** The names that forms give to the API's fields. */
const FIELD_NAMES: Record<string, string> = {
  concurrency: "The number at a time",
  "rate.limit": "The number started",
  "rate.perSeconds": "The rate's period",
  retentionSeconds: "The retention in seconds",
};

/** The client's own messages are written for programmers. */
function inPlainWords({ code, status, message }: QuaysideError): string {
  if (code === "network_error") return "The app cannot be reached.";
  if (code === "request_timeout") return "The app does not answer.";
  if (code === "unexpected_reply")
    return `The app is not ready (${status}), as during a deployment.`;
  if (code !== "invalid_request") return message;
  return message.replace(
    /(?:perTenant\.)?([\w.]+):(?= must)/g,
    (all, field: string) => FIELD_NAMES[field] ?? all,
  );
}

type OnHeaders = (headers: Headers) => void;

/** Makes one request under `root`, with no retry. */
async function send<Reply>(
  root: string,
  key: string | undefined,
  request: ApiRequest,
  onHeaders?: OnHeaders,
): Promise<Reply> {
  const transport = createTransport({
    url: root,
    hostPrefix: "",
    key,
    retrySeconds: 0,
    async fetch(url, init) {
      const response = await fetch(url, init);
      onHeaders?.(response.headers);
      return response;
    },
  });
  try {
    return await transport<Reply>(request);
  } catch (error) {
    if (error instanceof QuaysideError) error.message = inPlainWords(error);
    throw error;
  }
}

/** Rejects unless the app and its storage answer in time. */
export function checkHealth(timeoutSeconds: number): Promise<object> {
  return send(apiRoot, undefined, { method: "GET", path: ["health"], timeoutSeconds });
}

/** Makes a request under `/manage`. */
export function requestWith<Reply>(
  key: string | undefined,
  request: ApiRequest,
  onHeaders?: OnHeaders,
): Promise<Reply> {
  return send(`${apiRoot}/manage`, key, request, onHeaders);
}

/** As `requestWith` the key in use. A refusal asks for another. */
export async function manage<Reply>(request: ApiRequest, onHeaders?: OnHeaders): Promise<Reply> {
  const { key } = access.get();
  try {
    return await requestWith<Reply>(key, request, onHeaders);
  } catch (error) {
    if (hasCode(error, "unauthorized") && key === access.get().key) setKey(undefined);
    throw error;
  }
}
