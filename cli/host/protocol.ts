/** What the host and its worker say to each other, in the shapes `@azure/functions` expects. */

export type LogLevel = "trace" | "debug" | "information" | "warning" | "error" | "critical";

export interface Binding {
  type: string;
  direction: "in" | "out";
  dataType?: string;
  connection?: string;
  queueName?: string;
  route?: string;
  methods?: string[];
  authLevel?: string;
  schedule?: string;
  runOnStartup?: boolean;
  useMonitor?: boolean;
}

export interface RetryOptions {
  retryStrategy: "fixedDelay" | "exponentialBackoff";
  /** -1 is without end. */
  maxRetryCount: number;
  delayInterval?: { seconds: number };
  minimumInterval?: { seconds: number };
  maximumInterval?: { seconds: number };
}

export interface FunctionMetadata {
  name: string;
  bindings: Record<string, Binding>;
  retryOptions?: RetryOptions;
}

export type NullableMap = Record<string, { value: string }>;

export interface Cookie {
  name: string;
  value: string;
  domain?: { value: string };
  path?: { value: string };
  expires?: { value: { seconds: number } };
  maxAge?: { value: number };
  secure?: { value: boolean };
  httpOnly?: { value: boolean };
  /** "none" leaves the attribute out. */
  sameSite?: "none" | "lax" | "strict" | "explicitNone";
}

export interface HttpData {
  method?: string;
  url?: string;
  nullableHeaders?: NullableMap;
  nullableQuery?: NullableMap;
  nullableParams?: NullableMap;
  statusCode?: string;
  headers?: Record<string, string>;
  cookies?: Cookie[];
  body?: TypedData | null;
}

export interface TypedData {
  string?: string;
  json?: string;
  bytes?: Uint8Array;
  int?: number;
  double?: number;
  http?: HttpData;
}

export interface InvocationRequest {
  inputData: { name: string; data: TypedData }[];
  triggerMetadata: Record<string, TypedData>;
  traceContext: { traceParent: string; traceState: string; attributes: Record<string, string> };
  retryContext?: { retryCount: number; maxRetryCount: number; exception?: { message: string } };
}

export interface InvocationResponse {
  outputData?: { name: string; data: TypedData }[];
  returnValue?: TypedData | null;
}

export interface LoadedApp {
  functions: FunctionMetadata[];
  /** Set when the app streams HTTP: requests are proxied to this port. */
  httpPort?: number;
}

export type ToWorker =
  { type: "invoke"; id: string; name: string; request: InvocationRequest } | { type: "terminate" };

export type FromWorker =
  | { type: "loaded"; app: LoadedApp }
  | { type: "loadFailed"; error: string }
  | { type: "log"; level: LogLevel; message: string; name?: string }
  | { type: "succeeded"; id: string; response: InvocationResponse }
  | { type: "failed"; id: string; error: string };
