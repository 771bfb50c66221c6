import { afterAll, expect, it, onTestFinished } from "vitest";
import { bundleForBrowser, describeInBrowser, launchBrowser } from "../support/browser.js";
import { useRig } from "../e2e/core/rig.js";
import { listen } from "../support/listen.js";

const origin = await listen((_, response) => response.end("<!doctype html>"), undefined, afterAll);

describeInBrowser("the client in a page of another origin", () => {
  const key = "host-key-of-the-tests";
  const rig = useRig({
    queues: { echo: {}, rows: { schema: true } },
    args: ["--cors", origin, "--key", `host=${key}`],
  });

  it("sends, subscribes, waits and reads errors", async () => {
    const browser = await launchBrowser();
    onTestFinished(() => browser.close());
    const page = await browser.newPage();
    await page.goto(origin);
    await page.addScriptTag({
      content: await bundleForBrowser("shared/client/index.ts", "quayside"),
    });

    await rig.api.put(`/manage/queues/pulled?code=${key}`, { kind: "pull" });
    const seen = await page.evaluate(
      async ({ url, key, queue }) => {
        const client = window.quayside.createClient({ url, key });
        const subscription = client.subscribe(queue, ({ data }) => data.length, { waitSeconds: 1 });
        const { id } = await client.send(queue, new Uint8Array(100_000), { key: "注文" });
        const { jobs } = await client.sendMany("echo", [
          { data: { do: "return", value: 2n ** 64n } },
        ]);
        const results = [await client.wait(queue, id), await client.wait("echo", jobs[0].id)];
        await subscription.close();
        const error = await client.send("rows", {}).catch((error) => error.code);
        return [...results.map(({ result }) => result), error];
      },
      { url: rig.hosts[0].url, key, queue: "pulled" },
    );
    expect(seen).toEqual([100_000, 2n ** 64n, "schema_failed"]);
  });
});
