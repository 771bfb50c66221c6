import { expect, onTestFinished, test } from "vitest";
import { describeInBrowser, launchBrowser } from "../support/browser.js";
import { button, groupRows, newPage } from "./helpers.js";
import { GITHUB_EVENTS, startScenario } from "./scenario.js";

describeInBrowser("after a receiver's outage", () => {
  test("329 GitHub events show as one group, and one click delivers them signed", async () => {
    const key = "host-key-of-the-tests";
    const { host, queue, bringUp, delivered, stop } = await startScenario({ key });
    onTestFinished(async () => void (await stop()));
    const browser = await launchBrowser();
    onTestFinished(() => browser.close());

    const page = await newPage(await browser.newContext());
    await page.goto(`${host.url}/api/ui`);
    await page.getByLabel("Operator's key").fill(key);
    await page.keyboard.press("Enter");
    await page.getByRole("link", { name: `329 dead in ${queue}` }).click();
    const groups = groupRows(page);
    await groups.getByRole("cell", { name: "329", exact: true }).waitFor();
    expect(await groups.allTextContents()).toEqual([expect.stringContaining("Could not reach")]);

    bringUp();
    await button(groups, /^Redrive/).click();
    await page.getByText("Redrove 329 jobs").waitFor({ timeout: 180_000 });

    // The receiver keeps only the deliveries whose signature it could verify.
    const arrived = (await delivered()).map((d) => `${d.headers["x-github-delivery"]} ${d.body}`);
    expect(arrived.sort()).toEqual(GITHUB_EVENTS.map(({ id, body }) => `${id} ${body}`).sort());
    await page.getByRole("link", { name: "Done 329" }).waitFor();
    await page.getByRole("link", { name: "Dead 0" }).waitFor();
  }, 600_000);
});
