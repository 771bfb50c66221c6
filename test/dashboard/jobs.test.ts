import { readFile } from "node:fs/promises";
import { expect, onTestFinished, test } from "vitest";
import { describeInBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import {
  button,
  codeOf,
  expectAccessible,
  groupRows,
  noticeOf,
  settled,
  useDashboard,
} from "./helpers.js";

describeInBrowser("jobs in the dashboard", () => {
  const app = useDashboard();
  const JSON_TYPE = { "content-type": "application/json" };

  test("sends the queue's example and follows it, with big integers exact", async () => {
    const page = await app.open("/queues/echo");
    await button(page, "Send test job").click();
    const payload = page.getByRole("textbox", { name: "Payload" });
    const example = '{\n  "id": 9007199254740993\n}';
    expect(await payload.inputValue()).toBe(example);

    await payload.fill('{"id": "seven"}');
    await button(page, "Send").click();
    expect(await page.getByRole("alert").textContent()).toMatch(/id.*bigint/);
    expect(await payload.inputValue()).toBe('{"id": "seven"}');

    await payload.fill(example);
    await button(page, "Send").click();
    expect(await codeOf(page, "Result")).toBe(example);
    expect(await codeOf(page, "Payload")).toBe(example);

    await page.getByRole("link", { name: "echo" }).click();
    await page.locator(".legend.done").getByText("1", { exact: true }).waitFor();
    const day = page.waitForResponse(/activity\?range=day/);
    await button(page, "Last day").click();
    await day;
    await page.getByRole("img", { name: "At most 1 done per 15 min" }).waitFor();
  });

  test("shows each kind of payload as it is, and downloads the exact bytes", async () => {
    const queue = await app.pullQueue();
    const page = await app.open("/");
    async function show(body, type: string) {
      const { id } = (await app.api.post(`/queues/${queue}/jobs`, body, { "content-type": type }))
        .body;
      await page.goto(`${app.url}/api/ui#/queues/${queue}/jobs/${id}`);
      await page.getByText(id).waitFor();
    }

    await show('{"b":1.10,"2":[1e400,{},[]],"s":"],{"}', "application/json");
    expect(await codeOf(page, "Payload")).toBe(
      '{\n  "b": 1.10,\n  "2": [\n    1e400,\n    {},\n    []\n  ],\n  "s": "],{"\n}',
    );
    await show(Buffer.from("Ålesund", "latin1"), "text/plain; charset=iso-8859-1");
    expect(await codeOf(page, "Payload")).toBe("Ålesund");
    await show(JSON.stringify(["x".repeat(200_000)]), "application/json");
    await page.getByText("Only the start is shown.").waitFor();
    await show("x".repeat(1024 * 1024 + 1), "text/plain");
    await page.getByText("Too large to show").waitFor();

    const bytes = Buffer.from([0xff, 0, 0xfe, 1]);
    await show(bytes, "application/octet-stream");
    await page.getByText("Not text").waitFor();
    const download = page.waitForEvent("download");
    await button(page, "Download payload").click();
    expect(await readFile(await (await download).path())).toEqual(bytes);
  });

  test("keeps a job's text as text, wherever it appears", async () => {
    const text = "</script><img src=x onerror=alert(1)><a href=javascript:alert(2)>&amp;";
    const query = new URLSearchParams({ key: text, orderKey: text, group: text });
    const { id } = (await app.api.post(`/queues/orders/jobs?${query}`, { error: text, step: text }))
      .body;
    await app.api.ended("orders", id);

    const page = await app.open("/queues/orders");
    const injected = page.locator("img, [href^=javascript]");
    expect(await groupRows(page).locator(".message").textContent()).toBe(text);
    await button(groupRows(page), /^Discard/).click();
    expect(await page.locator("dialog .quote").textContent()).toBe(text);
    expect(await injected.count()).toBe(0);
    await button(page, "Keep").click();

    await page.getByRole("link", { name: text }).click();
    expect(JSON.parse((await codeOf(page, "Payload"))!).error).toBe(text);
    // The key, the order key, the group, the step's name and the error.
    expect(await page.getByText(text, { exact: true }).count()).toBe(5);
    expect(await injected.count()).toBe(0);

    await button(page, "Redrive this job").click();
    await page.getByText("Attempt 2 succeeded").waitFor();
    expect(await page.locator(".timeline strong").allTextContents()).toEqual([
      "Accepted",
      `Step ${text} stored`,
      expect.stringMatching(/^Attempt 1 failed after \d/),
      expect.stringMatching(/^Attempt 2 succeeded after \d/),
    ]);
  });

  test("shows a job's priority, tenant and debounce key", async () => {
    const queue = await app.pullQueue();
    const query = "priority=low&tenant=acme&debounceKey=doc-7&debounceSeconds=3600";
    const { id } = (await app.api.post(`/queues/${queue}/jobs?${query}`, {})).body;
    const page = await app.open(`/queues/${queue}`);
    await page
      .getByRole("row", { name: `${id} Tenant: acme Low` })
      .getByRole("link")
      .click();
    const details = page.getByRole("region", { name: "Details" });
    await details.waitFor();
    expect(await details.locator("dl > div").allTextContents()).toEqual(
      expect.arrayContaining(["Tenantacme", "Debounce keydoc-7", "PriorityLow"]),
    );
  });

  test("says why a result was left out", async () => {
    const { id } = (await app.api.post("/queues/pings/jobs", {})).body;
    const { resultOmitted } = await app.api.ended("pings", id);
    expect(resultOmitted).toContain("reply");
    const page = await app.open(`/queues/pings/jobs/${id}`);
    expect(await page.getByRole("region", { name: "Result" }).textContent()).toContain(
      resultOmitted,
    );
  });

  test("finds a job by id, by key, and by order key and tenant", async () => {
    const queue = await app.pullQueue();
    const send = async (options) =>
      (await app.api.post(`/queues/${queue}/jobs?${new URLSearchParams(options)}`, "1", JSON_TYPE))
        .body.id;
    const hexKey = "ab".repeat(16);
    const plain = await send({ key: "заказ #1/2+3" });
    const cases = [
      [` ${plain.toUpperCase()} `, "", plain],
      ["заказ #1/2+3 ", "", plain],
      [hexKey, "", await send({ key: hexKey })],
      ["k", "customer 7", await send({ key: "k", orderKey: "customer 7" })],
      ["k", "customer 7", await send({ key: "k", orderKey: "customer 7", tenant: "Åse" }), "Åse"],
    ];
    const page = await app.open(`/queues/${queue}`);
    async function find(text: string, orderKey: string, tenant = "") {
      await button(page, "Find job").click();
      await page.getByLabel("Id or key").fill(text);
      await page.getByLabel("Order key").fill(orderKey);
      await page.getByRole("dialog").getByLabel("Tenant").fill(tenant);
      await page.keyboard.press("Enter");
    }
    for (const [text, orderKey, id, tenant] of cases) {
      await find(text, orderKey, tenant);
      await page.getByRole("heading", { name: `Job ${id.slice(0, 8)}` }).waitFor();
      await page.goBack();
    }
    await find("k", "");
    expect(await page.getByRole("alert").textContent()).toContain(
      "the order key and tenant if the job has them",
    );
  });

  test("pages through a state, and cancels a job once that is confirmed", async () => {
    const queue = await app.pullQueue();
    await app.api.post(
      `/queues/${queue}/batch`,
      Array.from({ length: 30 }, (_, data) => ({ data })),
    );
    const page = await app.open(`/queues/${queue}`);
    const links = page.getByRole("table").getByRole("link");
    await until(async () => (await links.count()) === 25);
    const first = await links.allTextContents();
    await button(page, "Next").click();
    await until(async () => (await links.count()) === 5);
    expect(new Set([...first, ...(await links.allTextContents())]).size).toBe(30);

    await links.first().click();
    await button(page, "Cancel job").click();
    expect((await app.api.counts(queue)).cancelled).toBe(0);
    await button(page.getByRole("dialog"), "Cancel job").click();
    await noticeOf(page, "Cancelled 1 job.");
    expect(await app.api.counts(queue)).toMatchObject({ queued: 29, cancelled: 1 });
  });

  test("redrives at once, and discards after a confirmation: one, a group or all", async () => {
    const { queue, ids } = await app.deadLetters(
      "full",
      "full",
      "disk full",
      "gone",
      "gone",
      "odd",
      "old",
      "old",
    );
    const page = await app.open(`/queues/${queue}`);
    const group = (error: string) =>
      groupRows(page).filter({ has: page.getByText(error, { exact: true }) });
    const confirm = () => button(page.getByRole("dialog"), "Discard").click();

    await button(group("full"), /^Discard/).click();
    await button(page, "Keep").click();
    expect((await app.api.counts(queue)).dead).toBe(8);
    await button(group("full"), /^Discard/).click();
    await confirm();
    await noticeOf(page, "Discarded 2 jobs.");
    expect((await app.api.job(queue, ids[2])).state).toBe("dead");

    await button(group("gone"), /^Redrive/).click();
    await noticeOf(page, "Redrove 2 jobs.");
    await button(page, `Redrive job ${ids[2].slice(0, 8)}`).click();
    await noticeOf(page, "Redrove 1 job.");

    await group("odd").getByRole("link").click();
    await button(page, "Discard this job").click();
    await confirm();
    await button(page, "Discard all dead letters (2)").click();
    await confirm();
    await page.getByText("No dead letters").waitFor();
    expect(await app.api.counts(queue)).toMatchObject({ queued: 3, dead: 0 });
  });

  test("follows a waiting parent to its dead child, and sends it an event, on a phone", async () => {
    const name = `<img src=x>${"long".repeat(15)}`;
    const parts = Array.from({ length: 26 }, (_, i) => (i === 25 ? { error: "No ink." } : {}));
    const { id } = (await app.api.post("/queues/reports/jobs", { name, parts })).body;
    await until(async () => (await app.api.job("reports", id)).waitingFor?.type === "event");

    const page = await app.open("/queues/reports/dead", { viewport: { width: 320, height: 640 } });
    await button(page, /^Redrive all/).click();
    await noticeOf(page, "Redrove 0 jobs. Left 1 job whose parent has gone on.");
    await button(page, /^Redrive job/).click();
    await button(page.getByRole("dialog", { name: /parent has gone on/ }), "Keep").click();
    await button(page, "Dismiss").click();

    await page.getByRole("link", { name: /^Queued/ }).click();
    const row = page.getByRole("row", { name: /Waits for the event approval.*times out in 23 h/ });
    await row.waitFor();
    await row.getByRole("link").click();
    const children = page.getByRole("region", { name: `Children: ${name}` });
    const links = children.getByRole("link");
    await children.getByText("25 done, 1 dead").waitFor();
    await until(async () => (await links.count()) === 25);
    await button(children, "Next").click();
    await children.getByText("No ink.").waitFor();
    await expectAccessible(page);
    await button(children, "Dead").click();
    await children.getByText("No ink.").waitFor();
    await links.click();

    await page.getByText("has already gone on without it").waitFor();
    await expectAccessible(page);
    await button(page, "Redrive this job").click();
    await button(page.getByRole("dialog"), "Redrive").click();
    await noticeOf(page, "Redrove 1 job.");

    await page.getByRole("link", { name: `Job ${id.slice(0, 8)} in reports` }).click();
    await page.getByRole("heading", { name: `Job ${id.slice(0, 8)}` }).waitFor();
    await button(page, "Send event").click();
    expect(await page.getByLabel("Name").inputValue()).toBe("approval");
    await page.getByLabel("Data").fill("yes");
    await button(page, "Send").click();
    expect(await page.getByRole("alert").textContent()).toContain("JSON");
    await expectAccessible(page);
    await page.getByLabel("Data").fill("9007199254740993");
    await button(page, "Send").click();
    expect(await codeOf(page, "Result")).toBe("9007199254740993");
    expect(await page.locator(".timeline strong").allTextContents()).toEqual([
      "Accepted",
      `Wait for the children ${name} ended`,
      "Event approval received",
      "Wait for the event approval ended",
      expect.stringMatching(/^Attempt 1 succeeded/),
    ]);
  });

  test("pages through schedules, and links a run-time one to its last job", async () => {
    const queue = await app.pullQueue();
    const name = "<b>a/b</b>";
    const path = `/manage/schedules?${new URLSearchParams({ name })}`;
    await app.api.put(path, { queue, cron: "* * * * * *", skipIfUnfinished: true });
    onTestFinished(async () => void (await app.api.delete(path)));
    const { lastJob } = await until(async () =>
      (await app.api.get(path)).body.schedules.find(({ lastJob }) => lastJob),
    );

    // A real second page needs over 200 schedules, so the list is cut after those in code.
    const page = await app.newPage({ viewport: { width: 320, height: 640 } });
    await page.route(/manage\/schedules/, async (route) => {
      const { schedules } = (await app.api.get("/manage/schedules")).body;
      const isFirst = !route.request().url().endsWith("cursor=next");
      const shown = schedules.filter(({ inCode }) => inCode === isFirst);
      await route.fulfill({ json: { schedules: shown, cursor: isFirst ? "next" : undefined } });
    });
    await page.goto(`${app.url}/api/ui#/schedules`);
    await button(page, "Next").click();
    const row = page.getByRole("row", { name: `${name} Made at run time` });
    await row.waitFor();
    await expectAccessible(page);
    await row.getByRole("link", { name: `${lastJob.id.slice(0, 8)} Queued` }).click();
    await page.getByText(lastJob.id, { exact: true }).waitFor();
  });

  test("follows a bulk cursor to its end, and marks a capped count", async () => {
    await app.api.post(
      "/queues/imports/batch",
      Array.from({ length: 1200 }, (_, data) => ({ data })),
    );
    const reach = (state: string, count: number) =>
      until(async () => (await app.api.counts("imports"))[state] === count, {
        interval: 1000,
        timeout: 200_000,
      });
    await reach("dead", 1200);

    const page = await app.open("/queues/imports");
    const bodies: object[] = [];
    page.on("request", (r) => r.url().endsWith("/redrive") && bodies.push(r.postDataJSON()));
    await button(page, /^Redrive all/).dblclick();
    await page.getByText("Redrove 1,200 jobs.").waitFor({ timeout: 200_000 });
    expect(bodies.length).toBeGreaterThan(1);
    expect(bodies.filter((body) => !("cursor" in body))).toEqual([
      { all: true, diedBefore: expect.any(String) },
    ]);

    await reach("queued", 0);
    await reach("running", 0);
    await settled(page);
    await button(page, "Refresh").click();
    await page.getByRole("link", { name: "Done 1,000+" }).waitFor();
  }, 400_000);
});
