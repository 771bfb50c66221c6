import { expect, test } from "vitest";
import { apiAt } from "../support/api.js";
import { describeInBrowser } from "../support/browser.js";
import { EVENTS } from "../support/github.js";
import { inParallel } from "../support/rig.js";
import { until } from "../support/wait.js";
import { KEY, sendAsGitHub, useApp } from "../webhooks/app.js";
import { startReceiver, verifies } from "../webhooks/receiver.js";
import { button, groupRows, useDashboard } from "./helpers.js";

describeInBrowser("after a receiver's outage", () => {
  const app = useDashboard(useApp());
  const reach = (state: string) =>
    until(async () => (await app.api.counts("relay"))[state] === 329);

  test("329 GitHub events show as one group, and one click delivers them signed", async () => {
    // While down it hangs up on everyone, but keeps its port, which another test could be given.
    const receiver = await startReceiver((response) => response.destroy());
    const declaration = { kind: "webhook", url: `${receiver.url}/github`, attempts: 1 };
    const { secret } = (await app.api.put("/manage/queues/relay", declaration)).body;
    await app.bind("github", "relay", "#");
    await inParallel(EVENTS, 8, async ({ key, name, data }) => {
      const body = JSON.stringify(data);
      const headers = { "x-github-delivery": key, "x-github-event": name };
      expect((await sendAsGitHub(apiAt(app.url), "fan-out", body, headers)).status).toBe(202);
    });
    await reach("dead");

    const page = await app.open("/");
    await page.getByLabel("Operator's key").fill(KEY);
    await page.keyboard.press("Enter");
    await page.getByRole("link", { name: "329 dead in relay" }).click();
    const groups = groupRows(page);
    await groups.getByRole("cell", { name: "329", exact: true }).waitFor();
    expect(await groups.allTextContents()).toEqual([expect.stringContaining("Could not reach")]);

    const arrived = [];
    receiver.respond = (response, delivery) => {
      const valid = verifies(secret, delivery);
      if (valid) arrived.push(`${delivery.headers["x-github-delivery"]} ${delivery.body}`);
      response.writeHead(valid ? 204 : 401).end();
    };
    await button(groups, /^Redrive/).click();
    await page.getByText("Redrove 329 jobs").waitFor();

    await reach("done");
    expect(arrived.sort()).toEqual(
      EVENTS.map(({ key, data }) => `${key} ${JSON.stringify(data)}`).sort(),
    );
    await page.getByRole("link", { name: "Done 329" }).waitFor();
    await page.getByRole("link", { name: "Dead 0" }).waitFor();
  });
});
