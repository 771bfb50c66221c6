/**
 * Steps in between the Functions worker and `@azure/functions`, for Quayside's own HTTP functions.
 *
 * - The library throws, before any handler runs, on a header that `Headers` cannot hold.
 * - Without `enableHttpStream` a body arrives and leaves whole, and yet the library copies each
 *   through a web stream. That takes over a tenth of a submit's CPU.
 *
 * An app's invocation hooks see, and may change, the same request and reply as for any function.
 */
import { HttpRequest, type HttpRequestInit, type HttpResponseInit } from "@azure/functions";

type NullableMap = Record<string, { value?: string | null }>;

/** A request as the host sends it. With `enableHttpStream` it is empty. */
export interface HostRequest {
  method: string;
  url: string;
  nullableHeaders?: NullableMap | null;
  nullableParams?: NullableMap | null;
  body?: { bytes?: Uint8Array | null; string?: string | null } | null;
}

interface Invocation {
  metadata: { name?: string };
  request: {
    inputData?: { data?: { http?: HostRequest } }[];
    triggerMetadata?: { Headers?: { json?: string; string?: string } };
  };
}

interface InvocationModel {
  getArguments: () => Promise<{ inputs: unknown[] }>;
  getResponse: (
    context: unknown,
    result?: HttpResponseInit,
  ) => Promise<{ returnValue: { http: { body: { bytes: Uint8Array } } } }>;
}

interface ProgrammingModel {
  getInvocationModel: (invocation: Invocation) => InvocationModel;
}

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

/** Call it after these functions are registered. It says whether this is a Functions worker. */
export function interceptInvocations(functionNames: string[]): boolean {
  const programming = programmingModel();
  if (!programming) return false;
  const original = programming.getInvocationModel;
  programming.getInvocationModel = (invocation) => {
    const model = original.call(programming, invocation);
    if (!functionNames.includes(invocation.metadata.name ?? "")) return model;
    const { request } = invocation;
    const sent = request.inputData?.[0]?.data?.http;
    if (!sent?.url) {
      dropUnreadableHeaders(request);
      return model;
    }
    request.inputData = [];
    return buffered(model, sent);
  };
  return true;
}

/** With streams, the library takes a JSON body's field named `headers` for the request's headers. */
function dropUnreadableHeaders({ triggerMetadata }: Invocation["request"]): void {
  if (!triggerMetadata?.Headers) return;
  try {
    const { json, string } = triggerMetadata.Headers;
    new Headers(JSON.parse(json ?? string ?? "{}") as Record<string, string>);
  } catch {
    delete triggerMetadata.Headers;
  }
}

function buffered(model: InvocationModel, sent: HostRequest): InvocationModel {
  for (const header of Object.values(sent.nullableHeaders ?? {})) {
    // One character for each byte of UTF-8, which is how Node's own server gives a header.
    if (/[^ -~]/.test(header.value ?? ""))
      header.value = Buffer.from(header.value ?? "").toString("latin1");
  }
  const { getArguments, getResponse } = model;
  model.getArguments = async () => {
    const given = await getArguments.call(model);
    given.inputs = [new Proxy(Object.create(HttpRequest.prototype), new LazyRequest(sent))];
    return given;
  };
  model.getResponse = async (context, result) => {
    if (!isTextReply(result)) return getResponse.call(model, context, result);
    const response = await getResponse.call(model, context, { ...result, body: undefined });
    response.returnValue.http.body = { bytes: Buffer.from(result.body) };
    return response;
  };
  return model;
}

/** Whether the library would send the body as it is, and add no header for it. */
function isTextReply(result?: HttpResponseInit): result is HttpResponseInit & { body: string } {
  if (typeof result?.body !== "string" || result.jsonBody !== undefined) return false;
  const { status = 200, headers } = result;
  return ![204, 205, 304].includes(status) && "content-type" in (headers ?? {});
}

const UNREAD = Symbol("unread");

/** Makes the library's request when something first touches it, and passes everything on to that. */
class LazyRequest implements ProxyHandler<object> {
  #made: HttpRequest | undefined;

  constructor(private readonly sent: HostRequest) {}

  get #request(): HttpRequest {
    return (this.#made ??= new HttpRequest(this.sent as HttpRequestInit));
  }

  get(_: object, key: string | symbol): unknown {
    if (key === UNREAD) return this.#made ? undefined : this.sent;
    const value: unknown = Reflect.get(this.#request, key);
    // The methods use private fields, which a proxy lacks.
    return typeof value === "function" && key !== "constructor" ? value.bind(this.#request) : value;
  }

  set(_: object, key: string | symbol, value: unknown): boolean {
    return Reflect.set(this.#request, key, value);
  }

  has(_: object, key: string | symbol): boolean {
    return key in this.#request;
  }

  ownKeys(): (string | symbol)[] {
    return Reflect.ownKeys(this.#request);
  }

  getOwnPropertyDescriptor(_: object, key: string | symbol): PropertyDescriptor | undefined {
    return Reflect.getOwnPropertyDescriptor(this.#request, key);
  }
}

/** The request as the host sent it, unless it is streamed, or a hook may have changed it. */
export function hostRequestOf(request: HttpRequest): HostRequest | undefined {
  return Reflect.get(request, UNREAD) as HostRequest | undefined;
}
