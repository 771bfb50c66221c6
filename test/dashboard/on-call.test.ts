import type { Page } from "playwright-core";
import { beforeEach, expect, test } from "vitest";
import { describeInBrowser } from "../support/browser.js";
import { range } from "../support/messaging.js";
import { until } from "../support/wait.js";
import {
  button,
  expectAccessible,
  groupRows,
  isFocused,
  noticeOf,
  PHONE,
  settled,
  useDashboard,
} from "./helpers.js";

const namesIn = (page: Page, table: string) =>
  page.getByRole("table", { name: table, exact: true }).locator("a.name").allTextContents();

describeInBrowser("on call with the dashboard", () => {
  const app = useDashboard();

  beforeEach(async () => {
    // The app has six more in its code.
    for (const i of range(19))
      await app.api.put(`/manage/queues/area-${100 + i}`, { kind: "pull" });
    const time = (i: number) => new Date(Date.UTC(2031, 2, 3) + i * 61_234).toISOString();
    const errors = [
      ...range(180).map((i) => `Gateway timed out for order A-${10_271 + i} at ${time(i)}`),
      ...range(90).map(() => "The card was declined."),
      ...range(30).map(() => "No carrier delivers to this postcode."),
    ];
    const items = errors.map((error) => ({ data: { error } }));
    await app.sendItems("imports", items);
    await until(async () => (await app.api.counts("imports")).dead === 300);
  });

  test("narrows the causes by a search, which Back returns to, on a phone", async () => {
    const page = await app.open("/", PHONE);
    await page.getByRole("link", { name: "Dead letters 300 in imports" }).click();
    await page.getByLabel("Search errors").fill("gateway");
    await until(async () => (await groupRows(page).count()) === 1);
    expect(await button(page, /^Redrive all/).isDisabled()).toBe(true);
    await page.getByRole("heading", { name: "Dead jobs, matching or not" }).waitFor();
    await expectAccessible(page);

    await groupRows(page).getByRole("link").first().click();
    await page
      .locator(".banner")
      .getByText(/^Gateway timed out for order A-\d+ at 2031\S+$/)
      .waitFor();
    await page.goBack();
    await groupRows(page).waitFor();
    expect(await page.getByLabel("Search errors").inputValue()).toBe("gateway");
  });

  test("discards after a search only the dead letters that matched", async () => {
    const page = await app.open("/");
    await page.getByRole("link", { name: "Dead letters 300 in imports" }).click();
    await page.getByLabel("Search errors").fill("order A-1028");
    await groupRows(page).getByText("Only those that match the search, of 180").waitFor();
    await button(groupRows(page), /^Discard 10 /).click();
    await page.getByRole("dialog").getByText('only with "order A-1028"').waitFor();
    await button(page.getByRole("dialog"), "Discard").click();
    await noticeOf(page, "Discarded 10 jobs in imports.");
    expect((await app.api.counts("imports")).dead).toBe(290);
  });

  test("redrives one of three causes among 25 queues in two clicks, and nothing moves", async () => {
    const page = await app.open("/");
    await page.getByRole("heading", { name: "25 queues" }).waitFor();
    expect(await page.getByRole("heading", { level: 2 }).first().textContent()).toBe(
      "Needs attention",
    );
    expect(await namesIn(page, "Needs attention")).toEqual(["imports"]);

    await page.getByRole("link", { name: "300 dead letters" }).click();
    const counts = () => groupRows(page).locator("b").allTextContents();
    await until(async () => (await counts()).length > 0);
    expect(await counts()).toEqual(["180", "90", "30"]);
    const redrive = button(groupRows(page).filter({ hasText: "Gateway timed out" }), /^Redrive/);
    await redrive.hover();
    const places = () => Promise.all(range(3).map((i) => groupRows(page).nth(i).boundingBox()));
    const before = await places();
    await redrive.click();
    await noticeOf(page, "Redrove 180 jobs in imports.");

    await until(async () => (await counts()).join() === "0,90,30");
    expect(await places()).toEqual(before);
    expect(await isFocused(redrive)).toBe(true);
    expect(await redrive.isDisabled()).toBe(true);
    await until(async () => (await app.api.counts("imports")).done === 180);
    expect(await app.api.counts("imports")).toMatchObject({ dead: 120, queued: 0 });

    await button(page, "Refresh").click();
    await until(async () => (await counts()).join() === "90,30");
  });

  test("leads with a queue that is failing now, ahead of old dead letters in eight others", async () => {
    const failing = await app.pullQueue({ backoffSeconds: 600 });
    for (const data of range(5)) {
      await app.send(failing, data);
      await app.consume(failing, "fail", {
        receipt: (await app.take(failing)).receipt,
        error: "503",
      });
    }
    const old = range(8).map((i) => `area-${100 + i}`);
    for (const queue of old) await app.addDeadLetter(queue, "no");
    const page = await app.newPage();
    // The app runs in real time, so those deaths are made old by taking them out of its reply.
    const { body } = await app.api.get("/manage/activity");
    const queues = body.queues.filter(({ name }) => !old.includes(name));
    await page.route(/manage\/activity/, (route) => route.fulfill({ json: { ...body, queues } }));
    await app.visit(page, "/");
    await page.getByRole("link", { name: "5 failed attempts in the last hour" }).waitFor();
    await settled(page);
    expect(await namesIn(page, "Needs attention")).toEqual([
      failing,
      "imports",
      ...old.slice(0, 6),
    ]);
  });

  test("leads with the sick among 200 queues, sorts, filters, and returns to its place", async () => {
    for (const i of range(175))
      await app.api.put(`/manage/queues/area-${200 + i}`, { kind: "pull" });
    const [paused, other] = ["area-118", "area-110"];
    await app.api.patch(`/manage/queues/${paused}`, { paused: true });
    await app.api.post(`/queues/${paused}/batch`, [{ data: 1 }, { data: 2 }]);
    await app.api.post(`/queues/${other}/jobs`, {});

    const page = await app.newPage();
    const reads: string[] = [];
    page.on("request", (request) => reads.push(...(request.url().match(/manage\/.*/) ?? [])));
    await page.goto(`${app.url}/api/ui`);
    await page.getByRole("link", { name: "Paused with 2 jobs queued" }).waitFor();
    await settled(page);
    expect([...new Set(reads)].sort()).toEqual([
      "manage/activity?range=hour",
      "manage/queues",
      "manage/schedules",
    ]);
    expect(await namesIn(page, "Needs attention")).toEqual(["imports", paused]);
    const names = await namesIn(page, "Queues");
    expect([names.length, ...names.slice(0, 3)]).toEqual([200, "imports", paused, "area-100"]);
    const tile = page.getByRole("link", { name: `Queued 3 in ${paused} and 1 other` });
    expect(await tile.getAttribute("href")).toBe(`#/queues/${paused}/queued`);

    const startsWith = (...first: string[]) =>
      until(async () => `${(await namesIn(page, "Queues")).slice(0, first.length)}` === `${first}`);
    await button(page, "Queued").click();
    await startsWith(paused, other);
    await button(page, "Queue").click();
    await button(page, "Queue").click();
    await startsWith("reports", "pings");
    await page.getByLabel("Filter by name").fill("area-");
    await page.getByRole("heading", { name: "194 queues" }).waitFor();

    const last = page.getByRole("link", { name: "area-100", exact: true });
    await last.scrollIntoViewIfNeeded();
    const place = await last.boundingBox();
    await last.click();
    // After an action, the list is read anew, and so is not there to be scrolled at first.
    await button(page, "Pause").click();
    await button(page, "Resume").waitFor();
    await page.goBack();
    await startsWith("area-374", "area-373");
    await until(async () => (await last.boundingBox())!.y === place!.y);
    expect(await page.getByLabel("Filter by name").inputValue()).toBe("area-");
  });
});
