import { expect, test } from "vitest";
import { describeInBrowser } from "../support/browser.js";
import { range } from "../support/messaging.js";
import { until } from "../support/wait.js";
import { checkout, deployWith, fanOut, saga, slowToUndo, talker, twoWaits } from "./app.js";
import {
  button,
  expectAccessible,
  groupRows,
  noticeOf,
  PHONE,
  timelineOf,
  useDashboard,
} from "./helpers.js";

describeInBrowser("a job's journal in the dashboard", () => {
  const app = useDashboard();

  async function waitingSaga(queue) {
    deployWith(app, queue);
    const id = await app.submit("sagas");
    await until(async () => (await app.api.job("sagas", id)).waitingFor);
    return id;
  }

  test("says why a job cannot be retried, and what each way on runs again, on a phone", async () => {
    const effects = [];
    const id = await waitingSaga(saga(effects, { isCarrierDown: true }));
    await app.api.post(`/queues/sagas/jobs/${id}/events/approval`, { bye: "Ann" });
    await until(async () => (await app.api.job("sagas", id)).events[0].setAside);
    const page = await app.open(`/queues/sagas/jobs/${id}`, PHONE);
    const dialog = page.getByRole("dialog");
    await button(page, "Send event").click();
    await dialog.getByLabel("Name").fill("aproval");
    await dialog.getByLabel("Data").fill('{"by": "Ann"}');
    await dialog.getByLabel("Key").fill("søknad-1");
    await button(dialog, "Send").click();
    expect(await dialog.getByRole("alert").textContent()).toContain("aproval");
    await dialog.getByLabel("Name").fill("approval");
    await button(dialog, "Send").click();
    await noticeOf(page, "Sent the event.");
    await app.api.ended("sagas", id);
    await page.reload();

    await page.getByText("It cannot be retried").waitFor();
    expect(await timelineOf(page)).toEqual(
      expect.arrayContaining([
        "Step card stored inside charge",
        "Event approval set aside",
        "Event approval with the key søknad-1 received",
        "Sleep deadline closed",
        "Try 1 of step ship failed",
        "Step ship failed, and the handler went on",
      ]),
    );
    await button(page, "Redrive from a step").click();
    expect(await button(dialog, "Redrive").isDisabled()).toBe(true);
    await dialog.getByLabel("Step or wait").selectOption("approval");
    await dialog.getByRole("listitem").getByText("release").waitFor();
    await expectAccessible(page);
    await button(dialog, "Cancel").click();

    await button(page, "Retry failed steps").click();
    expect(await dialog.getByRole("listitem").textContent()).toBe("The step ship");
    deployWith(app, saga(effects));
    await button(dialog, "Redrive").click();
    await until(() => effects.includes("ship"));
    expect(effects).toEqual(["charge", "release", "ship"]);
  });

  test("says why a job diverged, and accepts the changes for its cause", async () => {
    const id = await waitingSaga(saga([]));
    deployWith(app, saga([], { charge: "bill" }));
    await app.api.post(`/queues/sagas/jobs/${id}/events/approval`, { by: "Ann" });
    await app.api.ended("sagas", id);
    const page = await app.open(`/queues/sagas/jobs/${id}`);
    await page.getByText("It diverged").waitFor();
    await button(page, "Accept changes").click();
    expect(await page.locator("dialog .quote").textContent()).toContain("bill");

    await app.visit(page, "/queues/sagas/dead");
    await page.getByText("Diverged. Open it").waitFor();
    await button(groupRows(page), "Accept changes").click();
    await button(page.getByRole("dialog"), "Redrive").click();
    await noticeOf(page, "Redrove 1 job in sagas.");
    expect((await app.api.ended("sagas", id)).state).toBe("done");
  });

  test("says what a cancel will undo, what could not be undone, and what a redrive has left to do", async () => {
    const [effects, bank] = [[], { isDown: true }];
    const id = await waitingSaga(checkout(effects, bank));
    await app.api.patch("/manage/queues/sagas", { paused: true });
    const page = await app.open(`/queues/sagas/jobs/${id}`, PHONE);
    const dialog = page.getByRole("dialog");
    await button(page, "Cancel job").click();
    expect(await dialog.getByRole("listitem").allTextContents()).toEqual([
      "The undo of the step charge",
      "The undo of the step reserve",
    ]);
    await expectAccessible(page);
    await button(dialog, "Cancel job").click();
    await page
      .getByText("will then be cancelled. The step charge is next, and then 1 more.")
      .waitFor();
    expect(await button(page, /Cancel job|Send event/).count()).toBe(0);
    await app.visit(page, "/queues/sagas/queued");
    await page.getByText("Is being undone").waitFor();

    await app.api.patch("/manage/queues/sagas", { paused: false });
    await app.api.ended("sagas", id);
    await app.visit(page, `/queues/sagas/jobs/${id}`);
    await page.getByText("Some of its steps could not be undone").waitFor();
    expect((await timelineOf(page)).slice(3)).toEqual([
      "Undoing failed in step charge",
      "Undoing failed in step charge",
      "Step charge could not be undone",
      "Step reserve undone",
      "Became a dead letter",
    ]);
    expect(await button(page, "Redrive from a step").count()).toBe(0);
    await button(page, "Redrive this job").click();
    expect(await dialog.getByRole("listitem").textContent()).toBe("The undo of the step charge");
    bank.isDown = false;
    await button(dialog, "Redrive").click();
    await until(async () => (await app.api.job("sagas", id)).state === "cancelled");
    expect(effects).toEqual(["reserve", "charge", "release", "refund"]);
  });

  test("says in the list of dead letters which steps an undone job would run again", async () => {
    const effects = [];
    const id = await waitingSaga(checkout(effects));
    await app.api.post(`/queues/sagas/jobs/${id}/events/approval`, {});
    await app.api.ended("sagas", id);
    const page = await app.open("/queues/sagas/dead");
    const dialog = page.getByRole("dialog");
    await groupRows(page).getByText("runs undone steps again under new keys").waitFor();
    await page.getByText("Is undone").waitFor();
    await button(page, /^Redrive job/).click();
    await dialog.getByText("These would run again, under new keys:").waitFor();
    expect(await dialog.getByRole("listitem").first().textContent()).toBe("The step reserve");
    await button(dialog, "Redrive").click();
    await until(() => effects.length >= 6);
    expect(effects.slice(2, 6)).toEqual(["refund", "release", "reserve", "charge"]);
  });

  test("shows a job's log lines as text, in their place, on a phone", async () => {
    const page = await app.open(`/queues/sagas/jobs/${await waitingSaga(talker)}`, PHONE);
    await page.getByText("Step charge stored").waitFor();
    const timeline = await timelineOf(page);
    expect(timeline.slice(1, 3)).toEqual(["1 earlier log line not kept", "Logged line 1"]);
    expect(timeline.slice(-3, -1)).toEqual([
      `Logged <img src=x>\n\x1b[2J ${"long".repeat(100)}`,
      "Step charge stored",
    ]);
    expect(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth)).toBe(
      true,
    );
    await expectAccessible(page);
  });

  test("folds and searches 10,000 steps", async () => {
    const id = await app.submit("reports", { parts: [{}] });
    await until(async () => (await app.api.job("reports", id)).waitingFor?.type === "event");
    // Running so many would take long, so they are added to a real job's reply.
    const job = await app.api.job("reports", id);
    job.steps = range(10_000).map((n) => ({ name: `row ${n}`, at: job.createdAt, value: n }));
    const page = await app.newPage();
    await page.route(`**/jobs/${id}`, (route) => route.fulfill({ json: job }));
    await app.visit(page, `/queues/reports/jobs/${id}`);
    await page.getByText("9,950 more not shown").waitFor();
    await button(page, "Show 200 more").click();
    await page.getByText("9,750 more not shown").waitFor();
    await page.getByLabel("Search names").fill("row 5000");
    await page.getByText("Step row 5000 stored").waitFor();
    expect(await timelineOf(page)).toHaveLength(3);
  });

  test("gives each wait its own deadline, and asks before it stores an event that none awaits", async () => {
    const id = await waitingSaga(twoWaits);
    const page = await app.open(`/queues/sagas/jobs/${id}`);
    expect(await page.locator(".banner").textContent()).toMatch(
      /^Waits for the event signed, and times out in (59 min|1 h)\. Waits for the event paid, and times out in (23 h|1 d)/,
    );
    await button(page, "Send event").click();
    await page.getByLabel("Name").fill("singed");
    await button(page, "Send").click();
    expect(await page.getByRole("alert").textContent()).toContain(
      'Not sent. The job is not waiting for the event "singed", but for "signed" and "paid".',
    );
    expect((await app.api.job("sagas", id)).events).toBeUndefined();
    await button(page, "Send").click();
    await noticeOf(page, "Stored the event for a later wait.");
  });

  test("lists the children of 200 waits in one table, dead first", async () => {
    deployWith(app, fanOut);
    const id = await app.submit("sagas");
    await app.api.ended("sagas", id);
    const page = await app.open(`/queues/sagas/jobs/${id}`);
    const children = page.getByRole("region", { name: "Children" });
    await children.getByText("197 done, 3 dead").waitFor();
    await children.getByRole("table").waitFor();
    const waits = () => children.locator("code").allTextContents();
    expect((await waits()).slice(0, 4)).toEqual(["page 50", "page 120", "page 190", "page 0"]);
    expect(await page.evaluate("document.documentElement.scrollHeight")).toBeLessThan(5000);
    await children.getByRole("link").first().click();
    await page.locator(".banner").getByText("No page 50.").waitFor();
  });

  test("says that a parent's undo waits for its children", async () => {
    const id = await waitingSaga(slowToUndo);
    await until(async () => (await app.settingsOf("sagas")).waiting === 2);
    await app.api.post("/manage/queues/sagas/cancel", { ids: [id] });
    const page = await app.open(`/queues/sagas/jobs/${id}`);
    await page.locator(".banner").getByText("Waits for its children to end").waitFor();
  });
});
