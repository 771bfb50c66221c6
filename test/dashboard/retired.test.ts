import { beforeEach, expect, test } from "vitest";
import { describeInBrowser } from "../support/browser.js";
import { defineQueue } from "../../shared/memory/index.js";
import { deployWith, retire } from "./app.js";
import { button, expectAccessible, groupRows, noticeOf, PHONE, useDashboard } from "./helpers.js";

describeInBrowser("retired queues in the dashboard", () => {
  const app = useDashboard();
  beforeEach(() => retire(app, "invoices", "letters", "refunds"));

  test("marks one, says what that means, and offers only what it can do", async () => {
    const page = await app.open("/", PHONE);
    await page.getByRole("link", { name: "Retired with 2 unfinished jobs" }).first().waitFor();
    const row = page.getByRole("row", { name: "invoices Retired No longer in the code" });
    await row.getByRole("link", { name: "invoices", exact: true }).click();
    await page.getByText("accepts no jobs and runs none").waitFor();
    await groupRows(page).waitFor();
    await expectAccessible(page);
    expect(await button(page, /Redrive|Pause|Send test job/).count()).toBe(0);

    await page.getByRole("link", { name: "dead", exact: true }).click();
    await page.getByText("cannot run until it is moved").waitFor();
    expect(await button(page, /Redrive|Rerun/).count()).toBe(0);
    await button(page, "Discard this job").click();
    await button(page.getByRole("dialog"), "Discard").click();
    await noticeOf(page, "Discarded 1 job in invoices.");
  });

  test("sets its retention, but not over another's edit", async () => {
    const retention = async () => (await app.settingsOf("invoices")).retentionSeconds;
    await app.api.patch("/manage/queues/invoices", { retentionSeconds: null });
    const page = await app.open("/queues/invoices");
    await page.getByRole("link", { name: "set a retention" }).click();
    await page.getByText("Now: no limit.").waitFor();
    await page.getByLabel("Days to keep").fill("1.5");
    await expectAccessible(page);
    expect(await button(page, "Save limits").count()).toBe(0);
    await app.api.patch("/manage/queues/invoices", { retentionSeconds: 30 * 86_400 });
    await button(page, "Save retention").click();
    expect(await page.getByRole("alert").textContent()).toMatch(/Not saved.*30 d/);
    expect(await retention()).toBe(30 * 86_400);

    await button(page, "Save retention").click();
    await page.getByText("Now: 1 d 12 h.").waitFor();
    expect(await retention()).toBe(129_600);
  });

  async function move(from: string, to: string) {
    const page = await app.open(`/queues/${from}`);
    await button(page, "Move jobs").click();
    await page.getByLabel("To queue").selectOption(to);
    await expectAccessible(page);
    expect(await page.getByRole("option").allTextContents()).not.toContain("invoices");
    await button(page, "Move").click();
    return page;
  }

  test("moves its jobs, and opens the queue that now has them", async () => {
    const to = await app.pullQueue();
    const page = await move("letters", to);
    await noticeOf(page, `Moved 3 jobs from letters to ${to}.`);
    await page.getByRole("heading", { name: to }).waitFor();
    expect(await app.api.counts(to)).toMatchObject({ queued: 2, dead: 1 });
  });

  test("shows that its schedule and binding have stopped, and moves them", async () => {
    const named = (name) => defineQueue({ name, handler() {} });
    deployWith(app, named("bills"));
    await app.api.put("/manage/schedules/monthly", { queue: "bills", cron: "0 0 29 2 *" });
    await app.api.put("/manage/topics/shop/bindings/bills", { patterns: ["bill.*"] });
    deployWith(app, named("charges"));
    const page = await app.open("/");
    await page.getByRole("link", { name: "Retired with 1 binding" }).waitFor();
    await page.getByRole("link", { name: "1 stopped schedule" }).click();
    await page
      .getByRole("row", { name: /^monthly .* Stopped bills No longer in the code/ })
      .waitFor();
    await button(page, "Move monthly").click();
    await page.getByLabel("To queue").selectOption("charges");
    await button(page.getByRole("dialog"), "Move").click();
    await noticeOf(page, "from bills to charges. Also moved 1 schedule and 1 binding.");
    await app.visit(page, "/schedules");
    await page.getByRole("row", { name: /^monthly .* charges .* 29 Feb/ }).waitFor();
  });

  test("says how many jobs stayed behind", async () => {
    const to = await app.pullQueue();
    await app.api.post(`/queues/${to}/jobs?key=first`, { other: true });
    const page = await move("refunds", to);
    await noticeOf(
      page,
      `Moved 2 jobs from refunds to ${to}. Also moved 1 done or cancelled job. 1 job stayed.`,
    );
    await page.getByRole("link", { name: "Queued 1" }).waitFor();
  });
});
