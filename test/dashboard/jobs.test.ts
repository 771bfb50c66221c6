import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { describeInBrowser } from "../support/browser.js";
import { range } from "../support/messaging.js";
import { until } from "../support/wait.js";
import {
  button,
  codeOf,
  expectAccessible,
  groupRows,
  isFocused,
  noticeOf,
  PHONE,
  timelineOf,
  useDashboard,
} from "./helpers.js";

const items = (length: number) => range(length).map((data) => ({ data }));

describeInBrowser("jobs in the dashboard", () => {
  const app = useDashboard();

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

    await page.goBack();
    await page.getByRole("table", { name: "Done jobs" }).waitFor();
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
      await app.visit(page, `/queues/${queue}/jobs/${id}`);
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
    await show("€".repeat(500_000), "text/plain");
    expect(await codeOf(page, "Payload")).toBe("€".repeat(100_000));

    const bytes = Buffer.from([0xff, 0, 0xfe, 1]);
    await show(bytes, "application/pdf");
    await page.getByText("Not text").waitFor();
    const download = page.waitForEvent("download");
    await button(page, "Download payload").click();
    expect(await readFile(await (await download).path())).toEqual(bytes);
    expect((await download).suggestedFilename()).toMatch(/^[\da-f]{32}\.pdf$/);
  });

  test("keeps a job's text as text and in its order, wherever it appears", async () => {
    const sent =
      "</script><img src=x onerror=alert()><a href=javascript:alert()>&amp;\u202Efdp.exe";
    const text = sent.replace("\u202E", "⟨U+202E⟩");
    const query = new URLSearchParams({ key: sent, orderKey: sent, group: sent });
    const id = await app.submit("orders", { error: sent, step: sent }, `?${query}`);
    await app.api.ended("orders", id);

    const page = await app.open("/queues/orders");
    const injected = page.locator("img, [href^=javascript]");
    expect(await groupRows(page).textContent()).toContain(text);
    await button(groupRows(page), /^Discard/).click();
    expect(await page.locator("dialog .quote").textContent()).toContain("<img src=x");
    expect(await page.locator("body").textContent()).not.toContain("\u202E");
    expect(await injected.count()).toBe(0);
    await button(page, "Keep").click();

    await page.getByRole("link", { name: text }).click();
    expect(JSON.parse((await codeOf(page, "Payload"))!).error).toBe(text);
    // The key, the order key, the group, the step's name and the error twice.
    expect(await page.getByText(text, { exact: true }).count()).toBe(6);
    expect(await injected.count()).toBe(0);

    // A text field shows the mark too, and saves the character.
    await button(page, "Edit payload").click();
    expect(await page.getByLabel("New payload").inputValue()).toContain(text);
    await button(page, "Save").click();
    await page.getByText("Payload edited").waitFor();
    expect((await app.payloadOf("orders", id)).body.error).toBe(sent);

    await button(page, "Redrive this job").click();
    await page.getByText("Attempt 2 succeeded").waitFor();
    expect(await timelineOf(page)).toEqual([
      "Accepted",
      `Step ${text} stored`,
      expect.stringMatching(/^Attempt 1 failed after \d/),
      "Payload edited",
      "Redriven",
      expect.stringMatching(/^Attempt 2 succeeded after \d/),
    ]);
  });

  test("mends a payload without a second charge, and reruns the job, on a phone", async () => {
    const { id } = (await app.api.post("/queues/parcels/jobs?key=A-1", { postcode: "O150" })).body;
    await app.api.ended("parcels", id);
    const page = await app.open(`/queues/parcels/jobs/${id}`, PHONE);
    await page.getByText(/Attempt 1 failed after .* in step label/).waitFor();
    await button(page, "Edit payload").click();
    const field = page.getByLabel("New payload");
    expect(await field.inputValue()).toBe('{\n  "postcode": "O150"\n}');
    const refusal = (text: string) => page.getByRole("alert").getByText(text).waitFor();
    await field.fill('{"postcode": 150}');
    await button(page, "Save").click();
    await refusal("postcode");
    await expectAccessible(page);

    await field.fill('{"postcode": "0150"}');
    await app.api.put(`/manage/queues/parcels/jobs/${id}/payload`, { postcode: "theirs" });
    await button(page, "Save").click();
    await refusal("changed while you were editing");
    await button(page, "Save").click();
    await page.getByRole("group", { name: "Payload" }).getByText('"0150"').waitFor();
    await button(page, "Redrive this job").click();
    expect(await codeOf(page, "Result")).toBe("1");
    expect(await isFocused(page.locator(".heading"))).toBe(true);

    const rerun = async () => {
      await button(page, "Rerun").click();
      await button(page.getByRole("dialog"), "Rerun").click();
    };
    await page.route(/\/rerun$/, (route) => route.abort(), { times: 1 });
    await rerun();
    await noticeOf(page, "Look for the new job before you rerun it again.");
    expect(await button(page, "Try again").count()).toBe(0);
    await rerun();
    await page.getByRole("link", { name: `Job ${id.slice(0, 8)}` }).waitFor();
    expect(await codeOf(page, "Result")).toBe("2");
  });

  test("links a dead letter to its rerun, and asks before it runs once more", async () => {
    const { queue, ids } = await app.deadLetters("no");
    const [{ id }] = (await app.api.post(`/manage/queues/${queue}/rerun`, { ids })).body.jobs;
    await app.consume(queue, "finish", { receipt: (await app.take(queue)).receipt });
    const page = await app.open(`/queues/${queue}/dead`);
    async function decline(name) {
      await button(page, name).click();
      await page.getByRole("dialog").getByText(`rerun as job ${id}, which is done.`).waitFor();
      await button(page, "Keep").click();
    }
    await button(page, /^Redrive all/).click();
    await noticeOf(page, /Left 1 job .* a rerun/);
    await decline(/^Redrive job/);
    await app.visit(page, `/queues/${queue}/jobs/${ids[0]}`);
    await decline("Redrive this job");
    await decline("Rerun");
    expect(await app.api.counts(queue)).toMatchObject({ queued: 0, done: 1, dead: 1 });
    await page.locator(".banner").getByRole("link").click();
    await page.getByRole("heading", { name: `Job ${id.slice(0, 8)}` }).waitFor();
  });

  test("says what each job waits for, and what a job holds up", async () => {
    const head = await app.submit("parcels", { postcode: "0150", later: 3600 }, "?orderKey=k");
    const next = await app.submit("parcels", { postcode: "0150" }, "?orderKey=k");
    await until(async () => (await app.api.job("parcels", head)).history.length > 0);
    const page = await app.open(`/queues/parcels/jobs/${next}`);
    const banners = page.locator(".banner");
    await banners.getByRole("link", { name: `the queued job ${head.slice(0, 8)}` }).click();
    await banners.getByText("It holds up 1 later job with the same order key.").waitFor();
    await banners.getByText("Waits for its next run, in 59 min.").waitFor();
    expect(await timelineOf(page)).toContain("Attempt 1 asked to run again in 1 h");

    // A job keeps only some of its errors, and the timeline says where the others were.
    const queue = await app.pullQueue({ attempts: 100, backoffSeconds: 0 });
    const id = await app.submit(queue);
    while (!(await app.api.job(queue, id)).errors.some((error) => error.omittedBefore)) {
      const { receipt } = await app.take(queue);
      await app.api.post(`/consume/${queue}/fail`, { receipt, error: "No. ".repeat(1000) });
    }
    await app.visit(page, `/queues/${queue}`);
    await page.getByText("Waits for a consumer").waitFor();
    await button(page, "Pause").click();
    await page.getByText("Waits because its queue is paused").waitFor();
    await page.getByRole("link", { name: id }).click();
    await page.getByText(/^\d+ earlier errors? not kept/).waitFor();
  });

  test("shows a job's priority, tenant and debounce key", async () => {
    const queue = await app.pullQueue();
    const query = "priority=low&tenant=acme&debounceKey=doc-7&debounceSeconds=3600";
    const { id } = (await app.api.post(`/queues/${queue}/jobs?${query}`, {})).body;
    const page = await app.open(`/queues/${queue}`);
    await page
      .getByRole("row", { name: new RegExp(`${id} Tenant: acme Waits for its start time.* Low`) })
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

  test("finds a job by its id, its short id or its key alone, and lists its group", async () => {
    const queue = await app.pullQueue();
    const send = (options) => app.submit(queue, 1, `?${new URLSearchParams(options)}`);
    const hexKey = "ab".repeat(16);
    const plain = await send({ key: "заказ #1/2+3" });
    const cases = [
      [` ${plain.toUpperCase()} `, plain],
      [plain.slice(0, 8), plain],
      ["заказ #1/2+3 ", plain],
      [hexKey, await send({ key: hexKey })],
      ["j", await send({ key: "j", orderKey: "customer 7", tenant: "Åse", group: "a/b?%41" })],
    ];
    await send({ key: "k", orderKey: "customer 7" });
    await send({ key: "k", tenant: "Åse" });
    const page = await app.open(`/queues/${queue}`);
    async function find(text: string) {
      await page.getByRole("searchbox", { name: "Find a job by key or id" }).fill(text);
      await page.keyboard.press("Enter");
    }
    for (const [text, id] of cases) {
      await find(text);
      await page.getByRole("heading", { name: `Job ${id.slice(0, 8)}` }).waitFor();
      await page.goBack();
    }
    await page.goForward();
    await page.getByRole("link", { name: "a/b?%41" }).click();
    const rowsOf = (name: string) => page.getByRole("table", { name }).locator("tbody tr");
    await rowsOf("Jobs in the group a/b?%41").waitFor();
    await find("k");
    await until(async () => (await rowsOf("Jobs with the key or id k").count()) === 2);
    await find("missing");
    await page.getByText("No queue has such a job").waitFor();
  });

  test("pages through a state, returns to the page, and cancels a job once that is confirmed", async () => {
    const queue = await app.pullQueue();
    await app.sendItems(queue, items(30));
    const page = await app.open(`/queues/${queue}`);
    const links = page.getByRole("table").locator("a.name");
    await until(async () => (await links.count()) === 25);
    const first = await links.allTextContents();
    await button(page, "Next").click();
    await until(async () => (await links.count()) === 5);
    expect(new Set([...first, ...(await links.allTextContents())]).size).toBe(30);

    await links.first().click();
    await button(page, "Cancel job").waitFor();
    await page.goBack();
    await page.getByText("Page 2").waitFor();
    await links.first().click();
    await button(page, "Cancel job").click();
    expect((await app.api.counts(queue)).cancelled).toBe(0);
    await button(page.getByRole("dialog"), "Cancel job").click();
    await noticeOf(page, "Cancelled 1 job in");
    expect(await app.api.counts(queue)).toMatchObject({ queued: 29, cancelled: 1 });
  });

  test("redrives at once, and discards after a confirmation: one, a group or all", async () => {
    const errors = ["full", "full", "disk full", "gone", "gone", "odd", "old", "old"];
    const { queue, ids } = await app.deadLetters(...errors);
    const page = await app.open(`/queues/${queue}`);
    const group = (error: string) =>
      groupRows(page).filter({ has: page.getByText(error, { exact: true }) });
    const confirm = () => button(page.getByRole("dialog"), "Discard").click();

    await button(group("full"), /^Discard/).click();
    await button(page, "Keep").click();
    expect((await app.api.counts(queue)).dead).toBe(8);
    await button(group("full"), /^Discard/).click();
    await confirm();
    await noticeOf(page, "Discarded 2 jobs in");
    expect((await app.api.job(queue, ids[2])).state).toBe("dead");

    await button(group("gone"), /^Redrive/).click();
    await noticeOf(page, "Redrove 2 jobs in");
    await button(page, `Redrive job ${ids[2].slice(0, 8)}`).click();
    await noticeOf(page, "Redrove 1 job in");

    await group("odd").getByRole("link").click();
    await button(page, "Discard this job").click();
    await confirm();
    await button(page, "Discard all dead letters (2)").click();
    await confirm();
    await page.getByRole("link", { name: "Dead 0" }).waitFor();
    expect(await app.api.counts(queue)).toMatchObject({ queued: 3, dead: 0 });
  });

  test("follows a waiting parent to its dead child, and sends it an event, on a phone", async () => {
    const name = `<img src=x>${"long".repeat(15)}`;
    const parts = Array.from({ length: 26 }, (_, i) => (i === 25 ? { error: "No ink." } : {}));
    const { id } = (await app.api.post("/queues/reports/jobs", { name, parts })).body;
    await until(async () => (await app.api.job("reports", id)).waitingFor?.type === "event");

    const page = await app.open("/queues/reports/dead", PHONE);
    await button(page, /^Redrive all/).click();
    await noticeOf(page, "Redrove 0 jobs in reports. Left 1 job whose parent has gone on,");
    await button(page, "Dismiss").click();
    await button(page, /^Redrive job/).click();
    await button(page.getByRole("dialog", { name: /parent has gone on/ }), "Keep").click();

    await page.getByRole("link", { name: /^Queued/ }).click();
    const row = page.getByRole("row", { name: /Waits for the event approval.*times out in 23 h/ });
    await row.waitFor();
    await row.getByRole("link").click();
    const children = page.getByRole("region", { name: "Children" });
    const links = children.getByRole("link");
    await children.getByText("25 done, 1 dead").waitFor();
    await until(async () => (await links.count()) === 10);
    await button(children, "Next").click();
    await children.getByText("No ink.").waitFor({ state: "detached" });
    await button(children, "Previous").click();
    await children.getByText("No ink.").waitFor();
    await expectAccessible(page);
    await links.first().click();

    await page.getByText("has already gone on without it").waitFor();
    await expectAccessible(page);
    await button(page, "Redrive this job").click();
    await button(page.getByRole("dialog"), "Redrive").click();
    await noticeOf(page, "Redrove 1 job in");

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
    expect(await timelineOf(page)).toEqual([
      "Accepted",
      `Wait for the children ${name} failed, and the handler went on`,
      "Event approval received",
      "Wait for the event approval ended",
      expect.stringMatching(/^Attempt 1 succeeded/),
    ]);
  });

  test("pages through schedules, and shows how the last run of one ended", async () => {
    const queue = await app.pullQueue();
    const name = "<b>a/b</b>";
    const path = `/manage/schedules?${new URLSearchParams({ name })}`;
    await app.api.put(path, { queue, cron: "* * * * * *", skipIfUnfinished: true });
    const { id, receipt } = await app.take(queue);
    await app.api.put(path, { queue, cron: "0 3 29 6 *" });
    await app.api.post(`/consume/${queue}/fail`, { receipt, error: "No ink.", permanent: true });

    // A real second page needs over 200 schedules, so the list is cut after those in code.
    const page = await app.newPage(PHONE);
    await page.route(/manage\/schedules/, async (route) => {
      const { schedules } = (await app.api.get("/manage/schedules")).body;
      const isFirst = !route.request().url().endsWith("cursor=next");
      const shown = schedules.filter(({ inCode }) => inCode === isFirst);
      await route.fulfill({ json: { schedules: shown, cursor: isFirst ? "next" : undefined } });
    });
    await app.visit(page, "/schedules");
    await button(page, "Next").click();
    const row = page.getByRole("row", {
      name: /^<b>a\/b<\/b> .* Made at run time .* No ink\. .* 03:00:00 UTC/,
    });
    await row.waitFor();
    await expectAccessible(page);
    await row.getByRole("link", { name: `Dead ${id.slice(0, 8)}` }).click();
    await page.getByText(id, { exact: true }).waitFor();
  });

  test("says how far a redrive got when it is cut short, and goes on from there", async () => {
    await app.sendItems("imports", items(1200));
    await until(async () => (await app.api.counts("imports")).dead === 1200);

    const page = await app.open("/queues/imports");
    const bodies: object[] = [];
    page.on("request", (r) => r.url().endsWith("/redrive") && bodies.push(r.postDataJSON()));
    await page.route(/\/redrive$/, (route) =>
      bodies.length === 2 ? route.abort() : route.fallback(),
    );
    await button(page, /^Redrive all/).dblclick();
    const failure = /Redriving all dead letters in imports stopped after at least [\d,]+ jobs\./;
    await noticeOf(page, failure);

    // Another action's success leaves the failure, which no longer blames the connection.
    await button(page, "Pause").click();
    await noticeOf(page, "Paused imports.");
    await page.getByText(failure).filter({ hasText: "The app answers now." }).waitFor();
    await button(page, "Try again").click();
    await page.getByText("Redrove 1,200 jobs in imports.").waitFor();
    expect(await page.getByText(failure).count()).toBe(0);
    expect(bodies.filter((body) => !("cursor" in body))).toEqual([
      { all: true, diedBefore: expect.any(String) },
    ]);

    await page.getByRole("link", { name: "Dead 0" }).waitFor();
  });
});
