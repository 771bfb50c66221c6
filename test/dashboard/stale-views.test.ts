import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { describeInBrowser } from "../support/browser.js";
import { latch, until } from "../support/wait.js";
import { button, groupRows, limitField, noticeOf, settled, useDashboard } from "./helpers.js";

const dialogOf = (page: Page) => page.getByRole("dialog");
const alertOf = (page: Page, text: string | RegExp) =>
  page.getByRole("alert").filter({ hasText: text }).waitFor();

/** Makes the page read again, as a poll does, even behind a dialog. */
async function poll(page: Page) {
  const reply = page.waitForResponse(/\/manage\//);
  await page.locator(".refresh").dispatchEvent("click");
  await reply;
  await settled(page);
}

/** The page's next change reaches the app, which handles it. `then` decides what the page gets. */
function onNextChange(page: Page, then) {
  let seen = false;
  return page.route(/\/manage\//, async (route) => {
    if (seen || route.request().method() === "GET") return route.fallback();
    seen = true;
    await then(route, await route.fetch());
  });
}

const loseNextReply = (page: Page) => onNextChange(page, (route) => route.abort());

/** Holds back the reply to the page's next change, until the returned function is called. */
async function delayNextReply(page: Page) {
  const { open, opened } = latch();
  await onNextChange(page, (route, response) => opened.then(() => route.fulfill({ response })));
  return open;
}

describeInBrowser("a dashboard whose view has fallen behind", () => {
  const app = useDashboard();

  /** The topics page, with one binding of a new queue to a topic of the same name. */
  async function openBinding() {
    const queue = await app.pullQueue();
    const path = `/manage/topics/${queue}/bindings/${queue}`;
    const bind = (...patterns: string[]) => app.api.put(path, { patterns });
    const patterns = async () =>
      (await app.api.get("/manage/topics")).body.topics.find(({ name }) => name === queue)
        .bindings[0]?.patterns;
    await bind("first");
    return { queue, path, bind, patterns, page: await app.open("/topics") };
  }

  test.each(["all dead letters (3)", "3 dead letters with this cause"])(
    "discards %s, and none that died during the question",
    async (what) => {
      const { queue } = await app.deadLetters("no", "no", "no");
      const page = await app.open(`/queues/${queue}`);
      await groupRows(page).waitFor();
      await button(page, `Discard ${what}`).click();
      const later = [await app.addDeadLetter(queue, "no"), await app.addDeadLetter(queue, "no")];
      await poll(page);
      await button(page.getByRole("dialog", { name: `Discard ${what}?` }), "Discard").click();
      await noticeOf(page, "Discarded 3 jobs in");
      for (const id of later) expect((await app.api.job(queue, id)).state).toBe("dead");
    },
  );

  test.each([
    ["Discard", "all dead letters (1)"],
    ["Redrive", "all dead letters (1)"],
    ["Redrive", "1 dead letter with this cause"],
  ])("%s %s leaves those that have died since the page loaded", async (verb, what) => {
    const { queue } = await app.deadLetters("no");
    const page = await app.open(`/queues/${queue}`);
    await groupRows(page).waitFor();
    // A hidden tab does not poll, so the page cannot learn of the next one.
    await page.evaluate(`Object.defineProperty(document, "visibilityState", { value: "hidden" })`);
    const later = await app.addDeadLetter(queue, "no");
    await button(page, `${verb} ${what}`).click();
    if (verb === "Discard") await button(dialogOf(page), "Discard").click();
    await noticeOf(page, / 1 job in/);
    expect((await app.api.job(queue, later)).state).toBe("dead");
  });

  test.each(["its page", "the list"])(
    "keeps a job that was redriven and died again since %s showed it",
    async (view) => {
      const { queue, ids } = await app.deadLetters("first");
      const path = view === "the list" ? "dead" : `jobs/${ids[0]}`;
      const page = await app.open(`/queues/${queue}/${path}`);
      await button(page, /^Discard (this )?job/).click();
      await app.api.post(`/manage/queues/${queue}/redrive`, { ids });
      await app.failNext(queue, "second");
      await button(dialogOf(page), "Discard").click();
      await noticeOf(page, "Nothing changed");
      expect((await app.api.counts(queue)).dead).toBe(1);
    },
  );

  test("closes every question when its view is left", async () => {
    const { queue, ids } = await app.deadLetters("a", "b");
    const waiting = (await app.api.post(`/queues/${queue}/jobs`, {})).body.id;
    await app.api.put(`/manage/topics/questions/bindings/${queue}`, { patterns: ["#"] });
    const queueView = `/queues/${queue}`;
    const page = await app.newPage();
    for (const [from, to, opener] of [
      [`${queueView}/jobs/${ids[0]}`, `${queueView}/jobs/${ids[1]}`, "Discard this job"],
      [`${queueView}/jobs/${ids[0]}`, `${queueView}/jobs/${waiting}`, "Cancel job"],
      [`${queueView}/settings`, `${queueView}/dead`, "Discard all dead letters (2)"],
      [queueView, "/topics", `Remove ${queue}`],
    ]) {
      await app.visit(page, from);
      await app.visit(page, to);
      await button(page, opener).click();
      await dialogOf(page).waitFor();
      await page.goBack();
      await dialogOf(page).waitFor({ state: "detached" });
    }
    expect(await app.api.counts(queue)).toMatchObject({ dead: 2, queued: 1 });
  });

  test("does not take the second half of a double click for an answer", async () => {
    const { queue } = await app.deadLetters("no");
    const page = await app.open(`/queues/${queue}`);
    await button(page, /^Discard all/).click();
    await button(dialogOf(page), "Discard").hover();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    await button(dialogOf(page), "Keep").click();
    expect((await app.api.counts(queue)).dead).toBe(1);
  });

  test("acts once for a double click or a held key, however soon the app answers", async () => {
    const { queue } = await app.deadLetters("no");
    const page = await app.open(`/queues/${queue}`);
    const changes = [];
    page.on("request", (request) => request.method() === "GET" || changes.push(request.method()));
    const clickAgain = async () => {
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });
    };
    await button(page, "Pause").click();
    await button(page, "Resume").waitFor();
    await clickAgain();

    const { open, opened } = latch();
    await page.route(/\/manage\//, async (route) => {
      if (route.request().method() === "GET") await opened;
      await route.fallback();
    });
    await button(page, /^Redrive all/).click();
    await noticeOf(page, "Redrove 1 job");
    await clickAgain();
    open();
    await poll(page);
    expect(changes).toEqual(["PATCH", "POST"]);

    await button(page, "Resume").focus();
    await page.keyboard.down("Enter");
    await button(page, "Pause").waitFor();
    await page.keyboard.down("Enter");
    await poll(page);
    expect(changes).toEqual(["PATCH", "POST", "PATCH"]);
  });

  test("says at once that a discard is under way, and never shows the job again", async () => {
    const { queue, ids } = await app.deadLetters("no");
    const page = await app.open(`/queues/${queue}/jobs/${ids[0]}`);
    const release = await delayNextReply(page);
    await button(page, "Discard this job").click();
    await button(dialogOf(page), "Discard").click();
    await noticeOf(page, `Discarding job ${ids[0].slice(0, 8)} in ${queue}…`);
    await page.getByRole("link", { name: "Topics" }).click();
    release();
    await noticeOf(page, "Discarded 1 job in");
    expect(page.url()).toMatch(/#\/topics$/);

    await page.goBack();
    await alertOf(page, "could not be loaded");
    expect(await button(page, /Redrive|Discard|Rerun/).count()).toBe(0);
    expect(await page.locator(".badge").count()).toBe(0);
  });

  test("sends one test job however often Send is pressed after a lost reply", async () => {
    const queue = await app.pullQueue();
    const page = await app.open(`/queues/${queue}`);
    async function openAndSend() {
      await button(page, "Send test job").click();
      await button(page, "Send").click();
    }
    await loseNextReply(page);
    await openAndSend();
    await alertOf(page, "cannot be reached");
    await button(page, "Send").click();
    await noticeOf(page, "This job had already been sent.");
    expect((await app.api.counts(queue)).queued).toBe(1);

    // A send that was confirmed is over, so the same payload now makes another job.
    await page.getByRole("link", { name: queue }).click();
    await loseNextReply(page);
    await openAndSend();
    await alertOf(page, "cannot be reached");
    await button(page, "Cancel").click();
    await openAndSend();
    await page.getByText("Timeline").waitFor();
    expect((await app.api.counts(queue)).queued).toBe(2);
  });

  test("shows another's edit of a binding, and replaces it only when told again", async () => {
    const { queue, path, bind, patterns, page } = await openBinding();
    await button(page, `Edit ${queue}`).click();
    await page.getByLabel("Patterns").fill("mine");
    await bind("theirs.#");
    await poll(page);
    await button(page, "Save").click();
    await alertOf(page, /Not saved.*theirs\.#/);
    expect(await patterns()).toEqual(["theirs.#"]);

    await app.api.delete(path);
    await button(page, "Save").click();
    await alertOf(page, /Not saved.*removed/);
    expect(await patterns()).toBeUndefined();

    await button(page, "Save").click();
    await noticeOf(page, "Saved the binding.");
    expect(await patterns()).toEqual(["mine"]);
  });

  test("neither adds over nor removes a binding that it has not shown", async () => {
    const { queue, bind, patterns, page } = await openBinding();
    await button(page, `Remove ${queue}`).click();
    await bind("theirs");
    await button(dialogOf(page), "Remove").click();
    await page.locator(".notice.failure").waitFor();
    expect(await patterns()).toEqual(["theirs"]);

    await settled(page);
    await button(page, "Add binding").click();
    await app.api.put(`/manage/topics/unseen/bindings/${queue}`, { patterns: ["theirs"] });
    await dialogOf(page).getByLabel("Topic").fill("unseen");
    await dialogOf(page).getByLabel("Queue").fill(queue);
    await button(page, "Save").click();
    await alertOf(page, "already bound");
    await page.getByRole("table", { name: "Bindings of unseen" }).getByText("theirs").waitFor();
  });

  test("reports a refused save whose form was closed, and leaves the next form open", async () => {
    const { queue, bind, page } = await openBinding();
    for (const outcome of ["Saved the binding.", "Not saved"]) {
      await button(page, `Edit ${queue}`).click();
      await page.getByLabel("Patterns").fill(outcome === "Not saved" ? "refused" : "mine");
      if (outcome === "Not saved") await bind("theirs");
      const release = await delayNextReply(page);
      await button(page, "Save").click();
      await button(page, "Cancel").click();
      await button(page, "Add binding").click();
      await page.getByLabel("Patterns").fill("typed");
      release();
      await page.locator(".notice").getByText(outcome).waitFor();
      await settled(page);
      expect(await page.getByLabel("Patterns").inputValue()).toBe("typed");
      await button(page, "Cancel").click();
    }
  });

  test("shows another's edit of the limits, and then saves only what was typed", async () => {
    const queue = await app.pullQueue();
    const page = await app.open(`/queues/${queue}/settings`);
    await limitField(page, "Jobs at a time").fill("8");

    // The host answers 404 by itself during a deployment.
    await page.route(/\/manage\//, (route) => route.fulfill({ status: 404 }));
    await poll(page);
    await noticeOf(page, "The app is not ready (404)");
    await button(page, "Save limits").click();
    await alertOf(page, `Saving the limits of ${queue} was not confirmed.`);
    await page.unrouteAll();

    const rate = { limit: 5, perSeconds: 60 };
    await app.api.patch(`/manage/queues/${queue}`, { concurrency: 2, rate });
    await poll(page);
    await button(page, "Save limits").click();
    await alertOf(page, /Not saved.*2 at a time and 5 per minute/);
    expect(await app.settingsOf(queue)).toMatchObject({ concurrency: 2, rate });

    await button(page, "Save limits").click();
    await noticeOf(page, "Saved the limits.");
    expect(await app.settingsOf(queue)).toMatchObject({ concurrency: 8, rate });
  });

  test("sees no conflict in a pause, or in a save of its own whose reply was lost", async () => {
    const { queue, patterns, page } = await openBinding();
    async function saveTwice(verb: string, outcome: string) {
      await loseNextReply(page);
      await button(page, verb).click();
      await alertOf(page, "cannot be reached");
      await poll(page);
      await button(page, verb).click();
      await noticeOf(page, outcome);
      await until(async () => (await dialogOf(page).count()) === 0);
    }
    await button(page, `Edit ${queue}`).click();
    await page.getByLabel("Patterns").fill("mine");
    await saveTwice("Save", "Saved the binding.");
    expect(await patterns()).toEqual(["mine"]);

    await button(page, "Add binding").click();
    await dialogOf(page).getByLabel("Topic").fill("repeated");
    await dialogOf(page).getByLabel("Queue").fill(queue);
    await saveTwice("Save", "Saved the binding.");

    await app.visit(page, `/queues/${queue}/settings`);
    await limitField(page, "Jobs at a time").fill("3");
    await app.api.patch(`/manage/queues/${queue}`, { paused: true });
    await saveTwice("Save limits", "Saved the limits.");
    expect(await app.settingsOf(queue)).toMatchObject({ concurrency: 3, paused: true });
  });
});
