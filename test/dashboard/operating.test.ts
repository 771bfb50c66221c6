import type { Locator, Page } from "playwright-core";
import { expect, test } from "vitest";
import { describeInBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { bulk, deployWith } from "./app.js";
import {
  button,
  expectAccessible,
  groupRows,
  isFocused,
  limitField,
  noticeOf,
  PHONE,
  settled,
  useDashboard,
} from "./helpers.js";

async function tabTo(page: Page, target: Locator) {
  await target.waitFor();
  for (let presses = 0; !(await isFocused(target)); presses++) {
    expect(presses, `Tab never reached ${target}`).toBeLessThan(80);
    await page.keyboard.press("Tab");
  }
}

describeInBrowser("operating queues in the dashboard", () => {
  const app = useDashboard();

  test("opens without a key where none is needed, and shows counts and figures", async () => {
    const { queue } = await app.deadLetters("no", "no");
    await app.api.post(`/queues/${queue}/jobs`, { waits: true });
    const page = await app.open("/");
    const row = page.getByRole("table", { name: "Queues" }).getByRole("row", { name: queue });
    await row.waitFor();
    await settled(page);
    const [, ...figures] = await row.getByRole("cell").allTextContents();
    expect(figures).toEqual(["1", "0", "2", expect.stringMatching(/\d m?s$/), "2", "0"]);
    const legends = await page.locator(".legend").allTextContents();
    expect(legends).toEqual(["0 done", "2 failed", "2 dead"]);
    expect(await button(page, "Forget key").count()).toBe(0);
  });

  test("pauses, resumes and sets limits", async () => {
    const page = await app.open("/queues/reports/settings");
    await button(page, "Pause").click();
    await page.getByText("starts none until you resume it").waitFor();
    expect((await app.settingsOf("reports")).paused).toBe(true);
    await button(page, "Resume").click();
    await button(page, "Pause").waitFor();

    await limitField(page, "period in seconds").fill("60");
    await button(page, "Save limits").click();
    await page.getByRole("alert").getByText("A period alone limits nothing.").waitFor();

    // The code's own limit of 4 must not be frozen into an override.
    await limitField(page, "jobs started").fill("10");
    await limitField(page, "period in seconds").fill("0.5");
    const patch = page.waitForRequest((request) => request.method() === "PATCH");
    await button(page, "Save limits").click();
    expect((await patch).postDataJSON()).toEqual({ rate: { limit: 10, perSeconds: 0.5 } });
    await page.getByText("4 at a time · 10 per 500 ms").waitFor();

    await page.locator("form [aria-disabled=true]").waitFor({ state: "detached" });
    await limitField(page, "period in seconds").fill("0");
    await button(page, "Save limits").click();
    expect(await page.getByRole("alert").textContent()).toBe(
      "The rate's period must be more than 0",
    );

    await limitField(page, "Jobs at a time").fill("");
    expect(await limitField(page, "Jobs at a time").getAttribute("placeholder")).toBe("4");
    await page.getByText("returns to the definition, which sets 4 at a time.").waitFor();
    await limitField(page, "jobs started").fill("");
    await limitField(page, "period in seconds").fill("");
    await button(page, "Save limits").click();
    await until(async () => (await limitField(page, "Jobs at a time").inputValue()) === "4");
    const { paused, concurrency, rate } = await app.settingsOf("reports");
    expect({ paused, concurrency, rate }).toEqual({ paused: false, concurrency: 4 });
  });

  test("counts calls in the limits of a batch handler, and offers none for tenants", async () => {
    deployWith(app, bulk);
    const page = await app.open("/queues/bulk/settings");
    await limitField(page, "Calls at a time").fill("2");
    await limitField(page, "calls started").fill("3");
    expect(await page.getByRole("group", { name: "Each tenant" }).count()).toBe(0);
    await button(page, "Save limits").click();
    await page.getByText("calls of up to 50 jobs · 2 at a time · 3 per second").waitFor();
  });

  test("sets the limits for each tenant as a whole, and a shared limit field by field", async () => {
    const rate = { limit: 5, perSeconds: 60 };
    const queue = await app.pullQueue({ perTenant: { rate }, sharedLimit: "provider" });
    const limitPath = "/manage/limits/provider";
    const page = await app.open(`/queues/${queue}/settings`);
    async function save(verb: string) {
      const patch = page.waitForResponse((response) => response.request().method() === "PATCH");
      await button(page, verb).click();
      const body = (await patch).request().postDataJSON();
      await page.locator("form [aria-disabled=true]").waitFor({ state: "detached" });
      return body;
    }
    const ofTenant = (label: string) => limitField(page, label, "Each tenant");

    await limitField(page, "Jobs at a time").fill("9");
    expect(await save("Save limits")).toEqual({ concurrency: 9 });
    await ofTenant("Jobs at a time").fill("3");
    expect(await save("Save limits")).toEqual({ perTenant: { concurrency: 3, rate } });
    await page.getByText("3 at a time for each tenant · 5 per minute for each tenant").waitFor();
    await ofTenant("Jobs at a time").fill("");
    await ofTenant("jobs started").fill("");
    expect(await save("Save limits")).toEqual({ perTenant: null });
    await until(async () => (await ofTenant("jobs started").inputValue()) === "5");
    expect((await app.settingsOf(queue)).perTenant).toEqual({ rate });

    await limitField(page, "Jobs at a time", "share provider").fill("7");
    await app.api.patch(limitPath, { rate });
    await save("Save shared limit");
    expect(await page.getByRole("alert").textContent()).toMatch(
      /Not saved.*2 at a time and 5 per minute/,
    );
    expect(await save("Save shared limit")).toEqual({ concurrency: 7 });
    await page.getByText("0 of 7").waitFor();
    expect((await app.api.get(limitPath)).body).toMatchObject({ concurrency: 7, rate });
  });

  test("shows the busiest tenants and a shared limit's use, also on a phone", async () => {
    const queue = await app.pullQueue({ sharedLimit: "provider" });
    const other = await app.pullQueue({ sharedLimit: "provider" });
    const tenant = `<img src=x onerror=alert(1)>${"long".repeat(50)}`;
    const urgent = { data: 1, tenant, priority: "high" };
    const named = { data: 1, tenant: "No tenant" };
    await app.sendItems(queue, [urgent, urgent, urgent, named, named, { data: 1 }]);
    await app.send(other);
    for (let slot = 0; slot < 2; slot++) await app.take(queue, { leaseSeconds: 600 });
    await app.api.post(`/consume/${other}/receive`, {});

    const page = await app.open(`/queues/${queue}`, PHONE);
    const tenants = page.getByRole("region", { name: "Busiest tenants" });
    await tenants.waitFor();
    expect(await tenants.locator("td").allTextContents()).toEqual(
      [
        [tenant, "1", "2"],
        ["No tenant", "2", "0"],
        ["No tenant", "1", "0"],
      ].flat(),
    );
    expect(await page.locator("img").count()).toBe(0);
    await expectAccessible(page);
    const use = page.getByRole("region", { name: "Shared limit provider" }).locator("dd");
    expect(await use.allTextContents()).toEqual([
      "2 of 2",
      "About 2 of 36,000 per hour",
      [queue, other].sort().join(""),
      expect.stringContaining(other),
    ]);

    const reads: string[] = [];
    page.on("request", (r) => r.url().endsWith("/tenants") && reads.push(r.url()));
    await app.visit(page, `/queues/${other}/settings`);
    await button(page, "Save shared limit").waitFor();
    await expectAccessible(page);
    expect(reads).toEqual([]);
    const counted = page.waitForResponse(/\/tenants$/);
    await page.getByRole("link", { name: "Queued" }).click();
    await counted;
    await settled(page);
    expect(await tenants.count()).toBe(0);
  });

  test("adds, edits and removes a binding, removes a mistyped topic, and lists schedules", async () => {
    const bound = async () =>
      (await app.api.get("/manage/topics")).body.topics[0].bindings.find((b) => !b.inCode)
        ?.patterns;
    const page = await app.open("/topics");
    await page.getByRole("row", { name: "orders order.* Defined in code" }).waitFor();
    await button(page, "Add binding").click();
    const dialog = page.getByRole("dialog");
    await dialog.getByLabel("Topic").fill("shop");
    await dialog.getByLabel("Queue").fill("missing");
    await button(page, "Save").click();
    expect(await page.getByRole("alert").textContent()).toContain("missing");
    await dialog.getByLabel("Queue").fill("echo");
    await button(page, "Save").click();

    await button(page, "Edit echo").click();
    await dialog
      .getByLabel("Patterns")
      .fill("order.paid \n\nrefund.#, stock.* tax.*\nuser.created user.deleted");
    await button(page, "Save").click();
    await page.getByRole("table").getByText("refund.#").waitFor();
    await button(page, "Remove echo").click();
    expect(await bound()).toEqual([
      "order.paid",
      "refund.#",
      "stock.*",
      "tax.*",
      "user.created",
      "user.deleted",
    ]);
    await button(dialog, "Remove").click();
    await noticeOf(page, "Removed the binding.");
    expect(await bound()).toBeUndefined();

    await app.api.put("/manage/topics/shpo/bindings/echo", { patterns: ["#"] });
    await button(page, "Refresh").click();
    await button(page, "Remove topic shpo").click();
    await app.api.put("/manage/topics/shpo/bindings/orders", { patterns: ["added.behind"] });
    await button(dialog, "Remove").click();
    await page.getByText('Someone else has changed the bindings of the topic "shpo"').waitFor();
    await page.getByRole("table").getByText("added.behind").waitFor();
    await button(page, "Remove topic shpo").click();
    await button(dialog, "Remove").click();
    await page.getByRole("region", { name: "shpo" }).waitFor({ state: "detached" });
    expect(await button(page, /^Remove topic/).count()).toBe(0);
    await until(() => isFocused(page.getByRole("main")));

    await page.getByRole("link", { name: "Schedules" }).click();
    const name = /yearly 0 3 29 6 \* in Europe\/Oslo reports .* in \d.* 29 Jun \d+, 03:00:00 CEST/;
    await page.getByRole("row", { name }).waitFor();
  });

  test("shows a schedule that keeps dying first, and runs, pauses, resumes and removes one", async () => {
    const [queue, name] = [await app.pullQueue(), "z/50% <b>"];
    const query = new URLSearchParams({ name });
    await app.api.put(`/manage/schedules?${query}`, { queue, cron: "0 0 29 2 *" });
    for (let n = 0; n < 3; n++) {
      await app.api.post(`/manage/schedules/run?${query}`);
      const { receipt } = await app.take(queue);
      await app.api.post(`/consume/${queue}/fail`, { receipt, error: "No ink.", permanent: true });
    }
    const page = await app.open("/");
    await page.getByRole("link", { name: "1 failing schedule" }).click();
    const [row, dialog] = [page.locator("tbody tr").first(), page.getByRole("dialog")];
    await button(page, `Run now ${name}`).click();
    await button(dialog, "Run now").click();
    await row.getByText("Queued").waitFor();
    expect(await row.textContent()).toMatch(/Failing.*Queued.*Earlier:DeadDeadDeadNo ink\./);

    await button(page, "Pause yearly").click();
    await page.getByRole("row", { name: /^yearly .* Paused/ }).waitFor();
    await expectAccessible(page);
    await button(page, "Resume yearly").click();
    await page.getByRole("row", { name: /^yearly .* 29 Jun/ }).waitFor();
    expect(await button(page, "Remove yearly").count()).toBe(0);

    await button(page, `Remove ${name}`).click();
    await button(dialog, "Remove").click();
    await noticeOf(page, `Removed the schedule "${name}".`);
    expect((await app.api.get("/manage/schedules")).body.schedules).toMatchObject([
      { name: "yearly", paused: false },
    ]);
  });

  test("works by keyboard alone", async () => {
    const { queue } = await app.deadLetters("stuck");
    const page = await app.open("/");
    await tabTo(page, page.getByRole("link", { name: queue, exact: true }).first());
    await page.keyboard.press("Enter");
    await until(() => isFocused(page.getByRole("main")));

    const discard = button(groupRows(page), /^Discard/);
    await tabTo(page, discard);
    await page.keyboard.press("Enter");
    await until(() => isFocused(button(page, "Keep")));
    await page.keyboard.press("Escape");
    await until(() => isFocused(discard));
    await page.keyboard.press("Enter");
    await until(() => isFocused(button(page, "Keep")));
    await page.keyboard.press("Enter");
    await until(() => isFocused(discard));

    await page.keyboard.press("Shift+Tab");
    await page.keyboard.press("Space");
    await noticeOf(page, "Redrove 1 job in");
    expect(await app.api.counts(queue)).toMatchObject({ queued: 1, dead: 0 });
  });

  test("says when it was read, polls modestly, and is stale within 10 s of a hang", async () => {
    const page = await app.pageWithClock();
    // Counted in the page, where a request is seen the moment that it starts.
    await page.addInitScript(`{
      const send = fetch;
      window.asked = [];
      window.replies = [];
      window.fetch = (url, init) => {
        asked.push(String(url));
        if (window.hangs?.test(url))
          return new Promise((_, reject) => init.signal.addEventListener("abort", reject));
        replies.push(send(url, init).then((reply) => reply.clone().text().then(() => reply)));
        return replies.at(-1);
      };
    }`);
    const show = (state: string) =>
      page.evaluate(`
        Object.defineProperty(document, "visibilityState", { value: "${state}", configurable: true });
        document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
      `);
    const asked = (part = "") =>
      page.evaluate<number>(`asked.filter((url) => url.includes("${part}")).length`);
    // Real replies take none of the page's time. Otherwise a slow one would count as a hang.
    async function run(ms: number) {
      for (; ms > 0; ms -= 2000) {
        await page.evaluate("Promise.allSettled(replies).then(() => {})");
        await page.clock.runFor(Math.min(ms, 2000));
      }
    }
    const runUntil = (check, step = 5) => until(() => run(step).then(check));
    const says = (text: RegExp) => async () =>
      text.test(await page.locator(".read-at").innerText());
    await app.visit(page, "/schedules");
    await runUntil(() => page.getByRole("table").isVisible());
    await runUntil(says(/^Read at \d\d:\d\d:\d\d \S+$/));

    await page.evaluate("window.hangs = /./");
    await run(9900);
    expect(await page.getByRole("status").innerText()).toMatch(/stale. The app does not answer/);
    expect(await says(/^Stale/)()).toBe(true);
    expect(await page.getByRole("table").isVisible()).toBe(true);
    await run(10_000);
    expect(await asked("schedules")).toBe(1);

    await show("hidden");
    const before = await asked();
    await page.clock.runFor(300_000);
    expect(await asked()).toBe(before);
    await page.evaluate("window.hangs = undefined");
    await show("visible");
    await runUntil(says(/^Read at/));
    await runUntil(async () => (await page.locator("[data-busy=true]").count()) === 0);

    // The app may pass its health check and still not answer a read.
    await page.evaluate("window.hangs = /schedules/");
    const reads = await asked("schedules");
    await runUntil(async () => (await asked("schedules")) > reads, 2000);
    await run(8100);
    expect(await says(/^Stale/)()).toBe(true);
  });

  test.each([
    ["a desktop, light", { width: 1280, height: 800 }, "light"],
    ["a phone, dark", { width: 320, height: 640 }, "dark"],
  ] as const)("passes axe and fits on %s", async (_, viewport, colorScheme) => {
    const data = { error: "long".repeat(100), id: 1 };
    const key = `${colorScheme}${"key".repeat(100)}`;
    const { id } = (await app.api.post(`/queues/orders/jobs?key=${key}`, data)).body;
    await app.api.ended("orders", id);
    await app.api.patch("/manage/queues/echo", { paused: true });

    const page = await app.open("/queues/nowhere", { viewport, colorScheme });
    expect(await page.getByRole("alert").textContent()).toContain('no queue named "nowhere"');
    await page.getByRole("link", { name: "See all queues" }).click();
    const views = [
      ["/", "Needs attention"],
      ["/topics", "Defined in code"],
      ["/schedules", "yearly"],
      ["/queues/echo/settings", "Definition"],
      ["/queues/echo/queued", "Nothing is waiting"],
      [`/queues/orders/jobs/${id}`, "Timeline"],
      ["/queues/orders", "Dead letters by cause"],
    ];
    for (const [view, text] of views) {
      await app.visit(page, view);
      await page.getByText(text).first().waitFor();
      await expectAccessible(page);
    }
    for (const opener of [/^Discard all/, "Send test job"]) {
      await button(page, opener).click();
      await page.getByRole("dialog").waitFor();
      await expectAccessible(page);
      await page.keyboard.press("Escape");
    }
  });
});
