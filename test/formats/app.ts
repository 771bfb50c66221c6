/** One app, which 0.1.0 ran for the recording and today's code runs in the test. */

export const HOST = {
  timeoutSeconds: 300,
  pollingSeconds: 1,
  decodesMessages: false,
  development: true,
};
export const QUIET = { log() {}, warn() {} };

/** Too large for a row. */
export const LARGE = "0123456789".repeat(7000);

/** The body and content type of a job of each kind. */
export const PAYLOADS = {
  json: ['{ "wei" : 12345678901234567890,\n"price": 1.10, "e": "\\u00e9" }', "application/json"],
  text: ["Grüße\u2028from the 港 ⚓\r\n", "text/plain; charset=utf-8"],
  bytes: [Uint8Array.from({ length: 256 }, (_, i) => i), "application/octet-stream"],
  large: [JSON.stringify({ large: LARGE }), "application/json"],
} as const;

/** What each step returns. The last two are JSON that looks like an encoding of richer values. */
const STEP_VALUES = {
  date: new Date("2024-02-29T12:00:00Z"),
  big: { wei: 12345678901234567890n, safe: 42 },
  map: new Map([["a", 1]]),
  nothing: undefined,
  null: null,
  large: LARGE,
  flattened: [["Date", "2024-02-29T12:00:00.000Z"]],
  annotated: { json: "1", meta: { values: ["bigint"] } },
};

export const PARTS = ["a", "b", "c", "d"];

/**
 * `code` is either engine. Every handler ends by awaiting `finish(job, seen)`, through which the
 * recorder makes it fail or hang, and the test notes what it saw. Each step calls `work` first.
 */
export function defineTheApp(code, { lastQueue, finish, work }) {
  const queue = (name, options = {}) =>
    code.defineQueue({ name, backoffSeconds: 120, handler: (job) => finish(job), ...options });

  async function withSteps(job) {
    const values = {};
    for (const [name, value] of Object.entries(STEP_VALUES)) {
      values[name] = await job.step(name, () => (work(job, name), value));
    }
    const { id } = await job.send("receipt", "children", `receipt for ${job.id}`);
    job.progress({ percent: 50 });
    return finish(job, { values, receipt: id });
  }

  async function fanOut(job) {
    const items = PARTS.map((part) => ({ data: `part ${part}` }));
    return finish(job, await job.sendMany("parts", "children", items));
  }

  const queues = [
    queue("plain", { source: { queue: "inbox" } }),
    queue("steps", { handler: withSteps }),
    queue("fan-out", { handler: fanOut }),
    queue("fragile", { deadLetterQueue: "morgue" }),
    queue("limited", { concurrency: 1, rate: { limit: 100, perSeconds: 1 } }),
    queue(lastQueue, { handler: withSteps }),
    ...["children", "morgue", "ordered", "paused", "ticks"].map((name) => queue(name)),
  ];
  const schedules = [
    { name: "noted", cron: "0 0 * * *", queue: "ticks", data: "noted" },
    { name: "unnoted", cron: "0 0 * * *", queue: "ticks", data: "unnoted" },
    { name: "armed", cron: "2 0 * * *", queue: "ticks", data: "armed" },
  ];
  return code.defineApp({ queues, schedules }, HOST);
}

/** Calls an engine's HTTP API with no socket between. A body with no content type is JSON. */
export function apiOf(code, engine) {
  const roles = { manage: "operators", consume: "consumers" };
  return async (method: string, path: string, body?, headers = {}) => {
    const serve = code.serverFor(engine, "/api", roles[path.split("/")[1]] ?? "producers", []);
    const sent = "content-type" in headers ? body : JSON.stringify(body);
    const request = {
      method,
      url: new URL(`http://localhost/api${path}`),
      headers: new Headers({ "content-type": "application/json", ...headers }),
      read: async () => new Uint8Array(Buffer.from(sent ?? "")),
    };
    const reply = await serve(request, QUIET);
    const bytes = Buffer.from(reply.body ?? "");
    const text = bytes.toString();
    return {
      status: reply.status,
      bytes,
      text,
      get body() {
        return JSON.parse(text);
      },
    };
  };
}
