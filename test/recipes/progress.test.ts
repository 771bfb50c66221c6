/** The progress bar, in Chromium, on a host that asks for keys as Azure does. */
import { expect, it, onTestFinished } from "vitest";
import { Keys } from "../../cli/host/keys.js";
import { openHost } from "../host/helpers.js";
import { FAST_POLLING } from "../support/api.js";
import { describeInBrowser, launchBrowser } from "../support/browser.js";
import { useAzurite } from "../support/use-azurite.js";
import { latch } from "../support/wait.js";
import { useRecipeApp } from "./page.js";
import { serveServices } from "./serve.js";

const PAGE = `<!doctype html>
<button>Back up</button> <progress></progress> <output></output>
<script type="module">
  import { backUp } from "./backup.js";
  const find = (name) => document.querySelector(name);
  find("button").onclick = () => backUp(find("progress"), find("output"));
</script>`;

/** Registers the recipe's queue, and serves its page. */
const APP = `
import { readFileSync } from "node:fs";
import { app } from "@azure/functions";
import { register } from "quayside";
import { backups } from "./backups.js";

register({ queues: [backups] });
for (const [file, type] of [["page.html", "text/html"], ["backup.js", "text/javascript"]]) {
  const body = readFileSync(new URL("../web/" + file, import.meta.url));
  const handler = () => ({ body, headers: { "content-type": type } });
  app.get(file.replace(".", "_"), { route: file, authLevel: "anonymous", handler });
}`;

describeInBrowser("a progress bar", () => {
  const azurite = useAzurite();
  const app = useRecipeApp({ "src/app.js": APP, "web/page.html": PAGE });

  it("follows a job with no key, for its owner alone, through a lost reply", async () => {
    const markup = "<img src=x onerror=alert(1)> 注文.txt";
    const slow = latch();
    const { listFiles, copyFile } = await serveServices({
      userOf: (cookie) => ({ "session=1": "ann", "session=2": "bo" })[cookie],
      listFiles: () => ["a.txt", markup, "c.txt", "d.txt"],
      copyFile: (_, file) => (file === markup ? slow.opened : undefined),
    });
    const launching = launchBrowser();
    onTestFinished(async () => (await launching).close());
    const options = { app: app.dir, keys: new Keys({ host: "operator" }), env: FAST_POLLING };
    const { url, api } = await azurite.startHost(options, openHost);
    const page = await (await launching).newPage();
    const shown = (text) => page.getByText(text, { exact: true }).waitFor();
    const filled = () => page.locator("progress").evaluate((bar) => bar.position);

    await page.goto(`${url}/api/page.html`);
    await page.getByRole("button").click();
    await shown("The backup did not finish.");

    // The app gets the first request of the signed-in user, and the page never sees its reply.
    await page.context().addCookies([{ name: "session", value: "1", url }]);
    const loseReply = (route) => route.fetch().then(() => route.abort());
    await page.route("**/backups/*", loseReply, { times: 1 });
    const requests = [];
    page.on("request", (request) => requests.push(request));
    await page.getByRole("button").click();
    await shown(markup);
    expect(await filled()).toBe(0.25);
    expect(await page.locator("img").count()).toBe(0);
    expect(requests.slice(0, 2).map((request) => request.method())).toEqual(["PUT", "PUT"]);

    const path = requests[0].url().replace(`${url}/api`, "");
    expect((await api.get(path, { cookie: "session=1" })).body).toEqual({
      state: "running",
      progress: { done: 1, total: 4, file: markup },
    });
    expect((await api.get(path, { cookie: "session=2" })).status).toBe(404);
    expect((await api.get(path)).status).toBe(401);

    slow.open();
    await shown("Backed up.");
    expect(await filled()).toBe(1);
    expect(listFiles.mock.calls).toEqual([["ann"]]);
    expect(copyFile).toHaveBeenCalledTimes(4);

    const listing = "/manage/queues/backups/jobs?state=done";
    const { jobs } = (await api.get(listing, { "x-functions-key": "operator" })).body;
    expect(jobs).toHaveLength(1);
    const direct = await page.request.get(`${url}/api/queues/backups/jobs/${jobs[0].id}`);
    expect(direct.status()).toBe(401);
  });
});
