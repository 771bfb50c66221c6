/**
 * Steps in between the Functions worker and `@azure/functions`, to guard against the host's faults.
 *
 * - Quayside's functions, and the hooks around them, get the headers that the caller sent.
 * - With `enableHttpStream`, every request ends with a reply. This covers the app's own functions
 *   too, since a request that hangs on one of them restarts the worker that runs the jobs.
 */
import type { IncomingMessage } from "node:http";
import { processWide } from "../shared/base/process-wide.js";
import { endReply, ID_HEADER, watchForwarded, type Forwarded } from "./forwarded.js";

interface Invocation {
  invocationId: string;
  metadata: { name: string; bindings: Record<string, { type: string }> };
  request: {
    inputData?: { data?: { http?: { nullableHeaders?: Record<string, { value?: string }> } } }[];
    triggerMetadata: { Headers?: { json?: string } };
  };
}

interface InvocationModel {
  getArguments: () => Promise<unknown>;
  getResponse: (context: unknown, result: unknown) => Promise<unknown>;
}

interface ProgrammingModel {
  getCapabilities: (defaults: object) => Promise<{ HttpUri?: string }>;
  getInvocationModel: (invocation: Invocation) => InvocationModel;
}

/** An app may register several namespaces, and one set of guards serves them all. */
const guards = processWide("guards", () => ({
  areInstalled: false,
  ownFunctions: new Set<string>(),
  findForwarded: undefined as ReturnType<typeof watchForwarded> | undefined,
}));

export const streamsAreOn = (): boolean => guards.findForwarded !== undefined;

function programmingModel(): ProgrammingModel | undefined {
  try {
    // The worker answers every `require` of this name. Made this way, bundlers leave the call alone.
    const load = process.getBuiltinModule("node:module").createRequire(process.execPath);
    const core = load("@azure/functions-core") as {
      getProgrammingModel(): ProgrammingModel | undefined;
    };
    return core.getProgrammingModel();
  } catch {
    // Only a Functions worker has this module. Elsewhere no request arrives.
    return undefined;
  }
}

/** Takes the names of Quayside's HTTP functions. Call it once any function is registered. */
export function guardRequests(ownFunctions: string[]): void {
  for (const name of ownFunctions) guards.ownFunctions.add(name);
  const programming = programmingModel();
  if (!programming || guards.areInstalled) return;
  guards.areInstalled = true;

  const { getCapabilities, getInvocationModel } = programming;
  programming.getCapabilities = async (defaults) => {
    const capabilities = await getCapabilities.call(programming, defaults);
    const { HttpUri } = capabilities;
    if (HttpUri) guards.findForwarded = watchForwarded(Number(new URL(HttpUri).port));
    return capabilities;
  };
  programming.getInvocationModel = (invocation) => {
    const model = getInvocationModel.call(programming, invocation);
    const { name, bindings } = invocation.metadata;
    if (!Object.values(bindings).some(({ type }) => /^httpTrigger$/i.test(type))) return model;
    if (guards.findForwarded) guardStream(model, invocation, guards.findForwarded);
    else if (guards.ownFunctions.has(name)) keepHeaderBytes(invocation);
    return model;
  };
}

/** The library throws on text beyond U+00FF, so it gets one character for each byte, as from Node. */
function keepHeaderBytes({ request }: Invocation): void {
  for (const header of Object.values(request.inputData?.[0]?.data?.http?.nullableHeaders ?? {}))
    header.value &&= Buffer.from(header.value).toString("latin1");
}

/** The library leaves a streamed request open if a hook or the handler throws, or gives no reply. */
function guardStream(
  model: InvocationModel,
  invocation: Invocation,
  findForwarded: (id: string) => Promise<Forwarded>,
): void {
  const { getArguments, getResponse } = model;
  let forwarded: Forwarded;
  let stage: unknown;
  model.getArguments = async () => {
    forwarded = await findForwarded(invocation.invocationId);
    return orFail(() => {
      if (guards.ownFunctions.has(invocation.metadata.name))
        restoreHeaders(invocation, forwarded.request);
      return getArguments.call(model);
    });
  };
  model.getResponse = async (context, result) => {
    stage = "reply";
    const response = await orFail(() => getResponse.call(model, context, result));
    endReply(forwarded, 204);
    return response;
  };
  async function orFail(work: () => Promise<unknown>): Promise<unknown> {
    try {
      return await work();
    } catch (error) {
      endReply(forwarded, 500);
      throw error;
    }
  }
  // Nothing is told of a hook that throws. But the worker clears `state` after the hooks before, the
  // handler and the hooks after, and unless one has thrown it goes straight on to the next stage.
  Object.defineProperty(invocation, "state", {
    get: () => stage,
    set(next) {
      stage = next;
      if (!next) setImmediate(() => stage ?? endReply(forwarded, 500));
    },
  });
}

/**
 * The library reads a streamed request's headers from a map that also holds the query and a JSON
 * body's top-level fields, where one named `headers` takes their place. The forwarded request has
 * the true ones, except for `X-Forwarded-*`, which forwarding overwrites.
 */
function restoreHeaders({ request }: Invocation, forwarded: IncomingMessage): void {
  const { [ID_HEADER]: id, "transfer-encoding": framing, ...headers } = forwarded.headers;
  headers.host = String(headers["x-forwarded-host"] ?? headers.host);
  const mapped: unknown = JSON.parse(request.triggerMetadata.Headers?.json ?? "{}");
  for (const [name, value] of Object.entries(mapped ?? {})) {
    if (/^x-forwarded-[a-z]+$/i.test(name) && typeof value === "string" && /^[ -~]*$/.test(value))
      headers[name.toLowerCase()] = value;
  }
  request.triggerMetadata.Headers = { json: JSON.stringify(headers) };
}
