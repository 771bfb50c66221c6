import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { notices, question } from "./actions.js";
import { access, setKey } from "./api.js";
import { FindBox, FoundJobs } from "./pages/find.js";
import { JobPage } from "./pages/job.js";
import { Overview } from "./pages/overview.js";
import { QueuePage } from "./pages/queue.js";
import { Schedules } from "./pages/schedules.js";
import { SignIn } from "./pages/sign-in.js";
import { Topics } from "./pages/topics.js";
import { Confirmation } from "./parts/dialog.js";
import { Freshness } from "./parts/freshness.js";
import { Notices } from "./parts/notices.js";
import { queryClient } from "./queries.js";
import { link, route } from "./router.js";
import { scrollWhenDrawn } from "./scroll.js";

const SECTIONS = { queues: "Queues", topics: "Topics", schedules: "Schedules" };

function View({ path: [section, queue, tab, id] }: { path: string[] }): VNode {
  if (section === "find") return <FoundJobs />;
  if (section === "topics") return <Topics />;
  if (section === "schedules") return <Schedules />;
  if (section !== "queues" || !queue) return <Overview />;
  if (tab === "jobs" && id) return <JobPage key={`${queue} ${id}`} queue={queue} id={id} />;
  return <QueuePage key={queue} name={queue} tab={tab} />;
}

export function App(): VNode {
  const { key, locked } = access.use();
  const { path, scrollY = 0 } = route.use();
  const main = useRef<HTMLElement>(null);
  const [section = "queues", queue, , id] = path;

  // A page starts at its top, or where Back left it. A tab of the same page stays put.
  const page = [section, queue, id, locked].join();
  const shown = useRef(page);
  useEffect(() => {
    if (shown.current === page) return;
    shown.current = page;
    if (locked) {
      queryClient.clear();
      notices.set([]);
      question.set(undefined);
    } else main.current?.focus({ preventScroll: true });
    return scrollWhenDrawn(scrollY);
  }, [page]);

  return (
    <>
      <header class="top">
        <button class="skip" onClick={() => main.current?.focus()}>
          Skip to content
        </button>
        <a class="brand" href={link()}>
          <span>Quayside</span>
        </a>
        {!locked && (
          <>
            <nav aria-label="Sections">
              {Object.entries(SECTIONS).map(([name, label]) => (
                <a href={link(name)} aria-current={name === section ? "page" : undefined}>
                  {label}
                </a>
              ))}
            </nav>
            <FindBox />
            <div class="buttons">
              <Freshness />
              {key && (
                <button class="quiet" onClick={() => setKey(undefined)}>
                  Forget key
                </button>
              )}
            </div>
          </>
        )}
      </header>
      <main ref={main} tabIndex={-1}>
        {locked ? <SignIn /> : <View path={path} />}
      </main>
      <Notices />
      <Confirmation />
    </>
  );
}
