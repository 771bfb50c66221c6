/**
 * The view is named after `#`, with its filter, order and page after `?`. So the server has one
 * page, links can be shared, and Back returns to just what was shown.
 */
import { createStore } from "./store.js";

export interface Route {
  /** Names and ids hold no character that a URL escapes, so segments are used as they stand. */
  path: string[];
  params: URLSearchParams;
  /** How far down the operator was, if Back or Forward led here. */
  scrollY?: number;
}

function parse(): Route {
  const [path = "", query] = location.hash.split(/\?(.*)/);
  return { path: path.split("/").slice(1).filter(Boolean), params: new URLSearchParams(query) };
}

export const route = createStore(parse());

/** Marks an entry of the browser's history as one that has been shown. */
const SEEN = "seen";
const scrolls = new Map<string, number>();
history.scrollRestoration = "manual";
// Azure's portal copies addresses with the key in `?code=`, which must not stay in the address bar.
history.replaceState(SEEN, "", location.pathname + location.hash);

addEventListener("hashchange", ({ oldURL, newURL }) => {
  scrolls.set(oldURL, scrollY);
  route.set({ ...parse(), scrollY: history.state === SEEN ? scrolls.get(newURL) : undefined });
  history.replaceState(SEEN, "");
});

export function link(...path: string[]): string {
  return `#/${path.join("/")}`;
}

export function jobLink({ queue, id }: { queue: string; id: string }): string {
  return link("queues", queue, "jobs", id);
}

/** The list of a queue's jobs, in any state, of one group or one tenant. */
export function searchLink(queue: string, by: { group: string } | { tenant: string }): string {
  return `${link("queues", queue, "search")}?${new URLSearchParams(by)}`;
}

/** The jobs of every queue that have this key or id. */
export function findLink(text: string): string {
  return `${link("find")}?${new URLSearchParams({ text })}`;
}

export function go(to: string): void {
  location.hash = to;
}

/** Changes the view without adding a step for Back. */
export function replace(to: string): void {
  history.replaceState(SEEN, "", to);
  route.set(parse());
}

/** An empty value removes its parameter. */
export function setParams(changes: Record<string, string | string[]>): void {
  const { path, params } = parse();
  for (const [name, values] of Object.entries(changes)) {
    params.delete(name);
    for (const value of [values].flat().filter(Boolean)) params.append(name, value);
  }
  replace(link(...path) + `?${params}`.replace(/\?$/, ""));
}

export function useParam(name: string): string {
  return route.use().params.get(name) ?? "";
}
