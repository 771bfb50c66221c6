import { createRequire } from "node:module";
import { expect, onTestFinished, test } from "vitest";
import { apiAt } from "../support/api.js";
import { describeInBrowser } from "../support/browser.js";
import { inParallel } from "../support/rig.js";
import { useServedApp } from "../support/served-app.js";
import { until } from "../support/wait.js";
import { sendAsGitHub, SETTINGS } from "../webhooks/app.js";
import { startReceiver, verifies } from "../webhooks/receiver.js";
import { button, groupRows, useDashboard } from "./helpers.js";

const EVENTS = createRequire(import.meta.url)("@octokit/webhooks-examples").flatMap(
  ({ name, examples }) =>
    examples.map((data, i) => ({ id: `${name}-${i}`, type: name, body: JSON.stringify(data) })),
);
const CODE = {
  queues: [],
  topics: [{ name: "github" }],
  hooks: [{ name: "fan-out", verify: "github", secretSetting: "GITHUB_SECRET", topic: "github" }],
};

describeInBrowser("after a receiver's outage", () => {
  const key = "host-key-of-the-tests";
  const app = useDashboard(useServedApp(() => CODE, { key, settings: SETTINGS }));
  const reach = (state: string) =>
    until(async () => (await app.api.counts("relay"))[state] === 329);

  test("329 GitHub events show as one group, and one click delivers them signed", async () => {
    // While down it hangs up on everyone, but keeps its port, which another test could be given.
    const receiver = await startReceiver((response) => response.destroy());
    onTestFinished(receiver.stop);
    const declaration = { kind: "webhook", url: `${receiver.url}/github`, attempts: 1 };
    const { secret } = (await app.api.put("/manage/queues/relay", declaration)).body;
    await app.bind("github", "relay", "#");
    await inParallel(EVENTS, 8, async ({ id, type, body }) => {
      const headers = { "x-github-delivery": id, "x-github-event": type };
      expect((await sendAsGitHub(apiAt(app.url), "fan-out", body, headers)).status).toBe(202);
    });
    await reach("dead");

    const page = await app.open("/");
    await page.getByLabel("Operator's key").fill(key);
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
    expect(arrived.sort()).toEqual(EVENTS.map(({ id, body }) => `${id} ${body}`).sort());
    await page.getByRole("link", { name: "Done 329" }).waitFor();
    await page.getByRole("link", { name: "Dead 0" }).waitFor();
  });
});
