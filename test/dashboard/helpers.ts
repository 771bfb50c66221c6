import axe from "axe-core";
import type { Browser, BrowserContextOptions, Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { launchBrowser } from "../support/browser.js";
import { useApp } from "./app.js";

/** A tab for one test, which fails if the page throws or breaks its content security policy. */
export async function newPage(browser: Browser, options?: BrowserContextOptions): Promise<Page> {
  const context = await browser.newContext(options);
  context.setDefaultTimeout(60_000);
  const page = await context.newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    const text = message.text();
    if (message.type() === "error" && !text.startsWith("Failed to load resource"))
      faults.push(text);
  });
  onTestFinished(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  return page;
}

/** Serves the fixture app and starts a browser, for the tests of one suite. */
export function useDashboard(options?: Parameters<typeof useApp>[0]) {
  let browser;
  const app = Object.assign(useApp(options), {
    newPage: (options?: BrowserContextOptions) => newPage(browser, options),
    async open(view: string, options?: BrowserContextOptions) {
      const page = await app.newPage(options);
      await page.goto(`${app.url}/api/ui#${view}`);
      return page;
    },
  });
  beforeAll(async () => void (browser = await launchBrowser()));
  afterAll(() => browser?.close());
  return app;
}

export const button = (scope, name: string | RegExp) =>
  scope.getByRole("button", { name, exact: true });

/** A field in one of the sets of limits on a queue's settings tab. */
export const limitField = (page: Page, label: string, set = "The whole queue") =>
  page.getByRole("group", { name: set }).getByLabel(label);

export const groupRows = (page: Page) =>
  page.getByRole("table", { name: "Errors" }).locator("tbody tr");

export const noticeOf = (page: Page, text: string | RegExp) =>
  page.getByRole("status").getByText(text).waitFor();

export const codeOf = (page: Page, name: string) =>
  page.getByRole("group", { name, exact: true }).textContent();

/** Waits until a view is drawn and no request is under way. */
export async function settled(page: Page) {
  await page.locator("h1").waitFor();
  await page.locator(".loading, [data-busy=true]").first().waitFor({ state: "detached" });
}

/** Fails on what axe finds, or if the page scrolls sideways. */
export async function expectAccessible(page: Page) {
  await settled(page);
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate<axe.AxeResults>(
    "axe.run({ resultTypes: ['violations'], rules: { 'target-size': { enabled: true } } })",
  );
  const found = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
  expect(found, page.url()).toEqual([]);
  const width = await page.evaluate("document.documentElement.scrollWidth");
  expect(width, page.url()).toBeLessThanOrEqual(page.viewportSize()!.width);
}
