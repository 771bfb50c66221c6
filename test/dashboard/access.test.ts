import { expect, test } from "vitest";
import { useRig } from "../e2e/core/rig.js";
import { describeInBrowser } from "../support/browser.js";
import { button, expectAccessible, useDashboard } from "./helpers.js";

const KEY = "operator-key_of-the-tests==";

describeInBrowser("the dashboard behind keys and a route prefix", () => {
  const app = useDashboard({});
  const { hosts } = useRig({
    queues: { orders: {} },
    register: { routePrefix: "ops/jobs" },
    args: ["--key", `zz_quayside_operators=${KEY}`, "--key", "zz_quayside_producers=producer"],
  });
  const address = () => `${hosts[0].url}/api/ops/jobs/ui`;
  async function signIn(page, key: string) {
    await page.getByLabel("Operator's key").fill(key);
    await page.keyboard.press("Enter");
  }

  test("is announced", () => {
    expect(hosts[0].output()).toContain(`Dashboard  ${address()}`);
  });

  test("needs no key to load, and has a strict policy", async () => {
    const response = await fetch(address());
    const policy = response.headers.get("content-security-policy");
    expect(policy).toMatch(/^default-src 'none'; script-src 'sha256-\S+'; style-src 'sha256-\S+';/);
    expect(policy).toContain("frame-ancestors 'none'");
    expect(policy).not.toContain("unsafe");

    const html = await response.text();
    for (const name of ["preact", "uplot", "jsonc-parser", "@tanstack/query-core"]) {
      expect(html).toMatch(new RegExp(`\n${name} [\\d.]+\n\n.*MIT License`));
    }
    const headers = { "if-none-match": response.headers.get("etag")! };
    expect((await fetch(address(), { headers })).status).toBe(304);
  });

  test("asks for the key, and sends it only in a header to the operator's routes", async () => {
    const page = await app.newPage();
    const requests: { url: string; key?: string }[] = [];
    page.on("request", (r) => requests.push({ url: r.url(), key: r.headers()["x-functions-key"] }));
    await page.goto(`${address()}/#/queues/orders`);

    await signIn(page, "producer");
    await page.getByRole("alert").getByText("refused this key").waitFor();
    await expectAccessible(page);
    await signIn(page, ` ${KEY} `);
    await button(page, "Send test job").waitFor();
    await page.reload();
    await button(page, "Send test job").waitFor();

    expect(page.url()).toBe(`${address()}/#/queues/orders`);
    expect(requests.filter(({ url }) => url.includes("operator-key"))).toEqual([]);
    expect(requests.some(({ key }) => key === KEY)).toBe(true);
    for (const { url, key } of requests) {
      expect(url).toContain(`${hosts[0].url}/api/ops/jobs/${key ? "manage/" : ""}`);
    }
    expect(await page.evaluate("localStorage.length + document.cookie.length")).toBe(0);

    await button(page, "Forget key").click();
    await page.getByLabel("Operator's key").waitFor();
    expect(await page.evaluate("sessionStorage.length")).toBe(0);
  });

  test("takes a pasted ?code= out of the address bar", async () => {
    const page = await app.newPage();
    await page.goto(`${address()}?code=${KEY}#/topics`);
    await page.getByLabel("Operator's key").waitFor();
    expect(page.url()).toBe(`${address()}#/topics`);
  });

  test("asks again when the key stops working", async () => {
    const page = await app.newPage();
    const queues = page.getByRole("table", { name: "Queues" });
    await page.goto(address());
    await signIn(page, KEY);
    await queues.waitFor();
    await page.evaluate("sessionStorage.setItem(sessionStorage.key(0), 'renewed-since')");
    await page.reload();
    await signIn(page, KEY);
    await queues.waitFor();
    expect(await page.getByRole("alert").count()).toBe(0);
  });
});
