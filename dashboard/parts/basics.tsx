/** The small pieces that every page is made of. */
import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";
import type { JobState, QueueSettings } from "../../shared/model/api.js";
import { isOutage } from "../../shared/client/error.js";
import { fullTime, relativeTime, STATE_NAMES } from "../format.js";
import { refresh, type Read } from "../queries.js";
import { link } from "../router.js";
import { ticks } from "../store.js";

interface Parent {
  children?: ComponentChildren;
}

interface HeadingProps extends Parent {
  title: string;
  /** The links that lead here. */
  trail?: [label: string, href: string][];
  badge?: ComponentChildren;
  about?: ComponentChildren;
}

/** A page's title, with its buttons as children. */
export function Heading({ title, trail, badge, about, children }: HeadingProps): VNode {
  useEffect(() => void (document.title = `${title} · Quayside`), [title]);
  return (
    <div class="heading" tabIndex={-1}>
      <div>
        {trail && (
          <nav class="trail" aria-label="Breadcrumb">
            {trail.map(([label, href]) => (
              <a href={href}>{label}</a>
            ))}
          </nav>
        )}
        <div class="title">
          <h1>{title}</h1>
          {badge}
        </div>
        {about && <p class="muted">{about}</p>}
      </div>
      {children && <div class="buttons">{children}</div>}
    </div>
  );
}

export function Card(props: Parent & { title: string; tools?: ComponentChildren }): VNode {
  return (
    <section class="card" aria-label={props.title} tabIndex={-1}>
      <header>
        <h2>{props.title}</h2>
        {props.tools && <div class="buttons">{props.tools}</div>}
      </header>
      {props.children}
    </section>
  );
}

export function Empty({ title, children }: Parent & { title: string }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      <p>{children}</p>
    </div>
  );
}

export function Failure({ error }: { error: Error }): VNode {
  const passing = isOutage(error);
  return (
    <div class="banner bad" role="alert">
      <p>
        <strong>This could not be loaded.</strong> {error.message}{" "}
        {passing && "Check that the app and its storage are running."}
      </p>
      {passing ? (
        <button onClick={() => void refresh()}>Try again</button>
      ) : (
        <a href={link()}>See all queues</a>
      )}
    </div>
  );
}

interface LoadedProps<T> {
  query: Read<T>;
  children: (data: T) => ComponentChildren;
}

export function Loaded<T>({ query: { data, error }, children }: LoadedProps<T>): VNode {
  if (data !== undefined) return <>{children(data)}</>;
  return error ? <Failure error={error} /> : <p class="empty loading">Loading…</p>;
}

interface BannerProps extends Parent {
  tone: "plain" | "warn" | "bad";
  tools?: ComponentChildren;
}

export function Banner({ tone, tools, children }: BannerProps): VNode {
  return (
    <div class={`banner ${tone}`}>
      <p>{children}</p>
      {tools}
    </div>
  );
}

/** A queue's name, as a link to its page. `isMain` is for the cell that names a table's row. */
export function QueueLink({ name, isMain }: { name: string; isMain?: boolean }): VNode {
  return (
    <a class={isMain ? "name" : undefined} href={link("queues", name)}>
      {name}
    </a>
  );
}

export function StateBadge({ state }: { state: JobState }): VNode {
  return <span class={`badge ${state}`}>{STATE_NAMES[state]}</span>;
}

/** Marks a queue that starts no jobs. */
export function QueueBadge({ queue }: { queue: QueueSettings }): VNode | null {
  const label = queue.kind === "retired" ? "Retired" : queue.paused && "Paused";
  return label ? <span class="badge paused">{label}</span> : null;
}

export function Ago({ time }: { time: string | undefined }): VNode {
  ticks.use();
  if (!time) return <None />;
  return (
    <time dateTime={time} title={fullTime(time)}>
      {relativeTime(time, Date.now())}
    </time>
  );
}

export function None(): VNode {
  return <span class="muted">–</span>;
}

export type Fact = [name: string, value: ComponentChildren];

/** Names and values. One without a value is left out. */
export function Facts({ facts }: { facts: Fact[] }): VNode {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value !== undefined && value !== false)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
