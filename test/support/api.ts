import { randomBytes } from "node:crypto";

/** Settings for a host that finds a message soon. Polling more often would keep Azurite busy. */
export const FAST_POLLING = {
  AzureFunctionsJobHost__extensions__queues__maxPollingInterval: "00:00:01",
};

export const newNamespace = () => `t${randomBytes(6).toString("hex")}`;

/** Calls the HTTP API of the host at `origin`. A body other than text or bytes is sent as JSON. */
export function apiAt(origin: string, defaults: Record<string, string> = {}, send = fetch) {
  async function call(method: string, path: string, body?, headers: Record<string, string> = {}) {
    const raw = body === undefined || typeof body === "string" || body instanceof Uint8Array;
    const response = await send(`${origin}/api${path}`, {
      method,
      body: raw ? body : JSON.stringify(body),
      headers: { ...(!raw && { "content-type": "application/json" }), ...defaults, ...headers },
    });
    const bytes = Buffer.from(await response.arrayBuffer());
    const text = bytes.toString();
    return {
      status: response.status,
      headers: response.headers,
      bytes,
      text,
      get body() {
        return JSON.parse(text);
      },
    };
  }
  const get = (path: string, headers?) => call("GET", path, undefined, headers);
  return {
    call,
    get,
    post: (path: string, body?, headers?) => call("POST", path, body, headers),
    put: (path: string, body?) => call("PUT", path, body),
    patch: (path: string, body?) => call("PATCH", path, body),
    delete: (path: string) => call("DELETE", path),
    job: async (queue: string, id: string) =>
      (await get(`/manage/queues/${queue}/jobs/${id}`)).body,
    /** The job once it is done, dead or cancelled, or as it stands after a minute. */
    ended: async (queue: string, id: string) =>
      (await get(`/queues/${queue}/jobs/${id}`, { prefer: "wait=60" })).body,
    counts: async (queue: string) => (await get(`/manage/queues/${queue}`)).body.counts,
    sweep: async () => (await call("POST", "/manage/sweep")).body,
  };
}

export type Api = ReturnType<typeof apiAt>;
