/**
 * Steps in between the Functions worker and `@azure/functions`, for Quayside's own HTTP functions.
 *
 * - The library throws, before any handler runs, on a header that `Headers` cannot hold.
 * - Without `enableHttpStream` a request arrives whole and a reply leaves whole, and yet the library
 *   makes a web stream and a Fetch object of each. That takes over a tenth of a submit's CPU.
 *
 * An app's invocation hooks see, and may change, the same request and reply as for any function.
 */
import {
  HttpRequest,
  type HttpRequestInit,
  type HttpResponseInit,
  type InvocationContext,
} from "@azure/functions";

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
  getResponse: (context: InvocationContext, result?: HttpResponseInit) => Promise<object>;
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
  model.getResponse = (context, result) => {
    if (!isPlainReply(result)) return getResponse.call(model, context, result);
    const { status, headers, body } = result;
    const http = {
      statusCode: String(status),
      headers,
      cookies: [],
      enableContentNegotiation: false,
      body: { bytes: Buffer.from(body) },
    };
    const { invocationId } = context;
    return Promise.resolve({ invocationId, outputData: [], returnValue: { http } });
  };
  return model;
}

interface PlainReply {
  status: number;
  headers: Record<string, string>;
  body: string;
}

/** Whether the library would pass the reply on just as it is. A hook may have returned any other. */
function isPlainReply(result: HttpResponseInit | undefined): result is PlainReply {
  if (typeof result?.body !== "string") return false;
  const { status = 0, headers = {}, body, ...others } = result;
  const hasBody = status >= 200 && status <= 599 && ![204, 205, 304].includes(status);
  const isPlain = ([name, value]: [string, unknown]): boolean =>
    /^[a-z-]+$/.test(name) && typeof value === "string" && /^[ -~]*$/.test(value);
  return (
    hasBody &&
    Object.keys(others).length === 0 &&
    "content-type" in headers &&
    Object.entries(headers).every(isPlain)
  );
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
