/** An operator has only an order number. They find its job among 25 queues, correct it, and erase its tenant. */
import { describe, expect, test } from "vitest";
import { defineQueue } from "../../shared/memory/index.js";
import { failure, runCommand } from "../cli/run.js";
import { describeInBrowser } from "../support/browser.js";
import { range } from "../support/lists.js";
import { useServedApp } from "../support/served-app.js";
import { until } from "../support/wait.js";
import { button, codeOf, expectAccessible, noticeOf, PHONE, useDashboard } from "./helpers.js";

function ship({ data }) {
  if (data.city !== "Oslo") throw new Error(`No such city: ${data.city}`);
  return "shipped";
}

const useShop = () =>
  useServedApp(() => ({
    queues: [
      defineQueue({ name: "shipping", backoffSeconds: 14_400, handler: ship }),
      ...range(24).map((n) => defineQueue({ name: `other-${n}`, handler() {} })),
    ],
  }));

/** The order A-1001 retries over a typo. Its tenant and another each have a done job too. */
async function fill({ api }) {
  const send = async (queue, query, data = {}) =>
    (await api.post(`/queues/${queue}/jobs?${query}`, data)).body.id;
  const id = await send("shipping", "key=A-1001&tenant=acme", { city: "Olso" });
  for (const tenant of ["acme", "birch"])
    await api.ended("other-7", await send("other-7", `key=mail&tenant=${tenant}`));
  await until(async () => (await api.job("shipping", id)).backingOff);
  return { id, send };
}

async function expectErased({ api }) {
  const tenantsOf = async (key) =>
    (await api.get(`/manage/jobs?find=${key}`)).body.jobs.map(({ tenant }) => tenant);
  expect([await tenantsOf("A-1001"), await tenantsOf("mail")]).toEqual([[], ["birch"]]);
}

describeInBrowser("an order number in the dashboard", () => {
  const app = useDashboard(useShop());

  test("leads to its job, which is corrected and finishes, and to its tenant's erasure", async () => {
    await fill(app);
    const page = await app.open("/");
    await page.getByRole("searchbox", { name: "Find a job by key or id" }).fill("A-1001");
    await page.keyboard.press("Enter");
    await button(page, "Edit payload").click();
    await page.getByLabel("New payload").fill('{"city": "Oslo"}');
    await button(page, "Save").click();
    await noticeOf(page, "Saved the payload.");
    await button(page, "Retry now").click();
    expect(await codeOf(page, "Result")).toContain("shipped");

    await page.getByRole("link", { name: "acme" }).click();
    await button(page, "Erase tenant").click();
    await page.getByRole("heading", { name: "Erase this tenant's jobs in every queue?" }).waitFor();
    await expectAccessible(page);
    await button(page.getByRole("dialog"), "Erase").click();
    await noticeOf(page, "Erased 2 jobs.");
    await page.getByText("No such jobs").waitFor();
    await expectErased(app);
  });

  test("lists several matches on a phone, and says what an erase leaves until it is cancelled", async () => {
    await fill(app);
    const page = await app.open("/find?text=mail", PHONE);
    await page.getByRole("row", { name: /birch.*other-7/ }).waitFor();
    await expectAccessible(page);
    await page.getByRole("row", { name: /birch/ }).getByRole("link", { name: "mail" }).click();
    const press = async (name, verb) => {
      await button(page, name).click();
      await button(page.getByRole("dialog"), verb).click();
    };
    await press("Erase", "Erase");
    await noticeOf(page, "Erased 1 job.");

    await app.visit(page, "/queues/shipping/search?tenant=acme");
    await press("Erase tenant", "Erase");
    await page.getByText("Erased 1 job. Some are left in shipping.").waitFor();
    await button(page, "Dismiss").click();
    await press("Cancel unfinished", "Cancel jobs");
    await noticeOf(page, "Cancelled 1 job in shipping.");
  });
});

describe("an order number on the command line", () => {
  const app = useShop();
  const quayside = (line, options?) => runCommand([...line.split(" "), "--url", app.url], options);

  test("takes four commands", async () => {
    const { id } = await fill(app);
    const found = await quayside("find A-1001");
    expect(found.out).toMatch(/\nshipping +\w{32} +A-1001 +acme +queued .*No such city: Olso/);
    const input = '{"city":"Oslo"}';
    expect(await quayside("retry shipping A-1001 --payload -", { input })).toMatchObject({
      code: 0,
      out: "Ended the back-off of 1 job in shipping.\n",
    });
    await app.api.ended("shipping", id);
    expect((await quayside("status shipping A-1001")).out).toMatch(/done[^]*shipped/);
    const erased = await quayside("erase --tenant acme", { answer: (to) => to.write("y\n") });
    expect(erased.err).toContain('Erase the jobs of the tenant "acme" in every queue?');
    expect([erased.code, erased.out.split("\n").sort()]).toEqual([
      0,
      ["", "Erased 1 job in other-7.", "Erased 1 job in shipping."],
    ]);
    await expectErased(app);
  });

  test("says what was not found or not erased, and which command is meant", async () => {
    const { send } = await fill(app);
    await app.api.ended("other-1", await send("other-1", "key=old"));
    for (const [line, code, text] of [
      ["find A-1002", 3, 'No job in any queue has the id or key "A-1002"'],
      ["discard other-1 old", 1, "quayside erase other-1"],
      ["redrive shipping A-1001", 1, "quayside retry shipping"],
      [
        "redrive shipping A-1001 --payload a&b --encoding latin1",
        1,
        " --payload 'a&b' --encoding latin1",
      ],
      ["discard shipping --search late", 2, "use --error-contains"],
      ["erase --group g", 2, "Name a queue"],
      ["erase shipping", 2, "ids, --group or --tenant"],
      ["erase --tenant acne", 1, 'No job in any queue has the tenant "acne"'],
      ["erase shipping --tenant acme", 1, "Left 1 job in shipping."],
    ])
      expect(await quayside(line), line).toMatchObject(failure(code, text));
    const declined = await quayside("erase other-1 old", { answer: (to) => to.write("n\n") });
    expect(declined).toMatchObject(failure(1, "Nothing was erased."));
    expect((await quayside("erase other-1 old")).out).toBe("Erased 1 job in other-1.\n");
    expect((await quayside("cancel shipping --tenant acme")).out).toContain("Cancelled 1 job");
    expect((await quayside("jobs shipping --tenant acme")).out).toMatch(/A-1001 +acme +cancelled/);
  });
});
