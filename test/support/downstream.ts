import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { apiAt } from "./api.js";
import { fixture, startHost } from "./host.js";

/** What the `flow` fixture's handlers send. `at` is when the handler made the call. */
export interface DownstreamCall {
  queue: string;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  data: any;
  attempt: number;
  idempotencyKey: string;
  headers: Record<string, string>;
  tenant?: string;
  priority: string;
  step?: string;
  at: number;
  host: number;
  worker: number;
  /** The calls of the same queue that were open when this one arrived, itself included. */
  beside: DownstreamCall[];
}

/** Gives the status to answer with, or nothing for 200. */
type Behaviour = (call: DownstreamCall) => number | void | Promise<number | void>;

/** The service that jobs call. It records every call, and answers as each queue's test says. */
export async function startDownstream() {
  const calls: DownstreamCall[] = [];
  const open = new Set<DownstreamCall>();
  const behaviours = new Map<string, Behaviour>();
  const server = http.createServer(async (request, response) => {
    const call = (await json(request).catch(() => undefined)) as DownstreamCall | undefined;
    if (!call) return;
    open.add(call);
    call.beside = [...open].filter(({ queue }) => queue === call.queue);
    calls.push(call);
    response.once("close", () => open.delete(call));
    const status = (await behaviours.get(call.queue)?.(call)) ?? 200;
    open.delete(call);
    response.writeHead(status, { "retry-after": "0.2" }).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    url,
    on: (queue: string, behaviour: Behaviour) => void behaviours.set(queue, behaviour),
    calls: (queue: string) => calls.filter((call) => call.queue === queue),
    open: (queue: string) => [...open].filter((call) => call.queue === queue),
    /** Starts an instance of the `flow` fixture, with these options for `register`. */
    async startInstance(storage: string, app: object) {
      const env = {
        FLOW_APP: JSON.stringify(app),
        FLOW_DOWNSTREAM: url,
        QUAYSIDE_ALLOW_PRIVATE_WEBHOOKS: "true",
      };
      const host = await startHost({ app: fixture("flow"), storage, env });
      return { ...host, api: apiAt(host.url) };
    },
    stop() {
      server.closeAllConnections();
      server.close();
    },
  };
}

export type Downstream = Awaited<ReturnType<typeof startDownstream>>;
export type Instance = Awaited<ReturnType<Downstream["startInstance"]>>;

export const mostAtOnce = (calls: DownstreamCall[]) =>
  Math.max(...calls.map(({ beside }) => beside.length));

/** The most of these times that fall in one window. */
export function mostInWindow(times: number[], windowMs: number) {
  const sorted = times.toSorted((a, b) => a - b);
  let most = 0;
  for (let first = 0, last = 0; last < sorted.length; last++) {
    while (sorted[last]! - sorted[first]! >= windowMs) first++;
    most = Math.max(most, last - first + 1);
  }
  return most;
}
