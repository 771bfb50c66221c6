/** Carries requests with text bodies over undici, which takes less CPU for each than Node's `http`. */
import {
  createHttpHeaders,
  type HttpHeaders,
  type PipelineRequest,
  type PipelineResponse,
} from "@azure/core-rest-pipeline";
import type { Dispatcher } from "undici";
import Pool from "undici/lib/dispatcher/pool.js";
import { STALL_MS } from "../store.js";
import { IDLE_SOCKET_MS } from "./link.js";
import type { Attempt } from "./requests.js";

export type Carrier = (request: PipelineRequest, attempt: Attempt) => Promise<PipelineResponse>;

/**
 * A request that is aborted keeps its place until it has a connection. This is shorter than a
 * call's deadline, so that few such requests wait while the service cannot be reached.
 */
const CONNECT_MS = STALL_MS - 1000;

/** Each request must go to `origin`, with its path escaped. */
export function directTo(origin: string, connections: number): Carrier {
  const pool = new Pool(origin, {
    connections,
    connectTimeout: CONNECT_MS,
    keepAliveTimeout: IDLE_SOCKET_MS,
    keepAliveMaxTimeout: IDLE_SOCKET_MS,
    headersTimeout: 0,
    bodyTimeout: 0,
  });
  return (request, attempt) =>
    new Promise((resolve, reject) => {
      const { method, url, headers, body } = request;
      const path = url.slice(origin.length);
      pool.dispatch(
        { method, path, headers: headers.toJSON(), body: body as string | Buffer | undefined },
        new Reply(request, attempt, resolve, reject),
      );
    });
}

/** Collects a reply as undici reads it. */
class Reply implements Dispatcher.DispatchHandler, PipelineResponse {
  status = 0;
  bodyAsText = "";
  readonly #chunks: Buffer[] = [];
  #headers: object = {};

  constructor(
    readonly request: PipelineRequest,
    private readonly attempt: Attempt,
    private readonly resolve: (reply: PipelineResponse) => void,
    private readonly reject: (error: Error) => void,
  ) {}

  /** Most replies are read without them. */
  get headers(): HttpHeaders {
    return createHttpHeaders(this.#headers as Record<string, string>);
  }

  /** This comes once there is a connection, and before any byte is sent. */
  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.attempt.onAbort(() => controller.abort(new DOMException("Cancelled.", "AbortError")));
  }

  onResponseStart(_: unknown, status: number, headers: object): void {
    this.status = status;
    this.#headers = headers;
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    this.#chunks.push(chunk);
  }

  onResponseEnd(): void {
    this.bodyAsText = Buffer.concat(this.#chunks).toString();
    this.resolve(this);
  }

  onResponseError(_: unknown, error: Error): void {
    this.reject(error);
  }
}
