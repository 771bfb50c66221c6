/** One instance of an app, on a release's code or today's, with no host and no socket. */

const HOST = { timeoutSeconds: 300, pollingSeconds: 1, decodesMessages: false, development: true };
const QUIET = { log() {}, warn() {} };
const ROLES = { manage: "operators", consume: "consumers" };

export const never = () => new Promise(() => {});

/**
 * `code` is engine.ts or a `loadRelease`, and `options` are those of `register`, made with that code.
 * Each storage call goes through `around(call, method, args)`, which may watch, fail or stall it.
 * Any other setting goes to `createEngine`.
 */
export function startInstance(code, options, { store, clock, around = (call) => call(), ...rest }) {
  let isAlive = true;

  /** Each build knows only its own classes of error. */
  function ownError(error) {
    if (error.name === "ConflictError") return new code.ConflictError(error.index);
    return error.name === "StorageError" ? new code.StorageError(error.message) : error;
  }
  const watched = (service) =>
    new Proxy(service, {
      get:
        (_, method) =>
        async (...args) => {
          if (!isAlive) return never();
          try {
            return await around(() => service[method](...args), method, args);
          } catch (error) {
            throw ownError(error);
          }
        },
    });

  const app = code.defineApp(options, HOST);
  const engine = code.createEngine({
    app,
    host: HOST,
    clock: { now: clock.now, after: (ms, then) => clock.after(ms, () => isAlive && then()) },
    store: {
      table: watched(store.table),
      blobs: watched(store.blobs),
      queue: (...address) => watched(store.queue(...address)),
    },
    ...rest,
  });
  code.countOutcomes(engine);

  /** What the host calls with a message, by the name of its Storage queue. */
  const triggers = new Map<string, (message) => Promise<void>>();
  for (const name of [undefined, ...app.queues.keys()]) {
    const listen = (queue: string, handle) =>
      triggers.set(queue, (message) =>
        handle(engine, name, { ...message, bytes: Buffer.from(message.text) }, QUIET),
      );
    const wakeUps = `${app.namespace}-${name ?? "quayside"}`;
    listen(wakeUps, code.handleWakeUp);
    listen(`${wakeUps}-poison`, code.handlePoisonedWakeUp);
    const source = app.queues.get(name)?.options.source;
    if (source) listen(source.queue, code.handleSourceMessage);
  }

  /** Calls the HTTP API. A body with no content type is sent as JSON. */
  async function api(method: string, path: string, body?, headers = {}) {
    const serve = code.serverFor(engine, "/api", ROLES[path.split("/")[1]] ?? "producers", []);
    const sent = "content-type" in headers ? body : JSON.stringify(body);
    const request = {
      method,
      url: new URL(`http://localhost/api${path}`),
      headers: new Headers({ "content-type": "application/json", ...headers }),
      read: async () => new Uint8Array(Buffer.from(sent ?? "")),
    };
    const reply = await serve(request, QUIET);
    const text = Buffer.from(reply.body ?? "").toString();
    return { status: reply.status, text, body: text && JSON.parse(text) };
  }

  return {
    engine,
    api,
    triggers,
    /** `queue.send`, from the app's own code. */
    send: (queue: string, data, options?) => code.send(engine, queue, data, options),
    /** What the timer calls each minute. */
    sweep: () => code.sweep(engine, QUIET),
    /** As in a crash: from now on none of its timers fires, and none of its calls reaches storage. */
    kill: () => void (isAlive = false),
  };
}
