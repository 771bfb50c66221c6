/** A route describes itself, so one definition serves routing, validation and OpenAPI. */
import type { z } from "zod";
import type { Engine } from "../engine/engine.js";
import type { Log } from "../model/host.js";
import type { Share } from "./body-budget.js";
import type { SchemaName } from "./schemas.js";

/** By lower-case name. Each value has one character for each byte. `headerTexts` gives them as text. */
export interface RequestHeaders extends Iterable<[string, string]> {
  get(name: string): string | null | undefined;
  has(name: string): boolean;
}

export interface Incoming {
  method: string;
  url: URL;
  headers: RequestHeaders;
  /** The body as it was sent. */
  read: () => Promise<Uint8Array>;
}

export interface Reply {
  status: number;
  headers?: Record<string, string>;
  body?: string | Uint8Array;
}

export interface Call<Query = unknown, Body = unknown> {
  engine: Engine;
  log: Log;
  request: Incoming;
  /** The request's part of the server's budget for large bodies. It ends with the request. */
  share: Share;
  /** The path that all routes share, such as `/api`. */
  base: string;
  /** A parameter of the route's path. */
  param: (name: string) => string;
  query: Query;
  body: Body;
}

export interface Route<Query = unknown, Body = unknown> {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS";
  /** With `:name` for each parameter. */
  path: string;
  summary: string;
  /** A parameter that it does not name is refused, unless it is a loose object. */
  query?: z.ZodObject & z.ZodType<Query>;
  /** The request headers that it heeds, each with a description. */
  headers?: Record<string, string>;
  /** A JSON body, or a description of one that the route reads itself. */
  body?: z.ZodType<Body> | string;
  /** The body holds a job's result, and so may have as many values as a payload. */
  holdsResult?: boolean;
  replies: Record<number, [description: string, schema?: SchemaName]>;
  handle(call: Call<Query, Body>): Promise<Reply>;
}

/** Infers the types of `query` and `body`. */
export function route<Query, Body>(definition: Route<Query, Body>): Route {
  return definition;
}
