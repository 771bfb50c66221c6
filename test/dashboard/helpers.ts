import { readFileSync } from "node:fs";
import type axe from "axe-core";
import type { BrowserContext, Locator, Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { launchBrowser } from "../support/browser.js";
import { useApp } from "./app.js";

const AXE = readFileSync("node_modules/axe-core/axe.min.js", "utf8");

export const PHONE = { viewport: { width: 320, height: 640 } };

/** A tab for one test, which fails if the page throws or breaks its content security policy. */
async function newPage(context: BrowserContext, { viewport, colorScheme } = {}) {
  const page = await context.newPage();
  page.setDefaultTimeout(60_000);
  if (viewport) await page.setViewportSize(viewport);
  if (colorScheme) await page.emulateMedia({ colorScheme });
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    const isFault = message.type() === "error" && !/^Failed to load resource/.test(message.text());
    if (isFault) faults.push(message.text());
  });
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  return page;
}

/** Starts a browser for the tests of one suite, and adds to `served` the ways to open its pages. */
export function useDashboard(served = useApp()) {
  let browser, context;
  const app = Object.assign(served, {
    newPage: (options?) => newPage(context, options),
    /** A tab whose clock stands still until the test runs it. A clock belongs to a whole context. */
    async pageWithClock() {
      const page = await newPage(await browser.newContext());
      await page.clock.install();
      await page.clock.pauseAt(Date.now() + 3_600_000);
      return page;
    },
    visit: (page: Page, view: string) => page.goto(`${app.url}/api/ui#${view}`),
    async open(view: string, options?) {
      const page = await app.newPage(options);
      await app.visit(page, view);
      return page;
    },
  });
  beforeAll(async () => {
    browser = await launchBrowser();
    context = await browser.newContext({ locale: "en-GB", timezoneId: "UTC" });
    // This tab keeps the browser's one renderer alive, so that no test has to start another.
    await context.newPage();
  });
  afterAll(() => browser?.close());
  return app;
}

export const button = (scope, name: string | RegExp) =>
  scope.getByRole("button", { name, exact: true });

/** A field in one of the sets of limits on a queue's settings tab. */
export const limitField = (page: Page, label: string, set = "The whole queue") =>
  page.getByRole("group", { name: set }).getByLabel(label);

export const isFocused = (target: Locator) =>
  target.evaluate((element) => element.matches(":focus"));

export const timelineOf = (page: Page) => page.locator(".timeline strong").allTextContents();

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
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(AXE);
  const { violations } = await page.evaluate<axe.AxeResults>(
    "axe.run({ resultTypes: ['violations'], rules: { 'target-size': { enabled: true } } })",
  );
  const found = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
  expect(found, page.url()).toEqual([]);
  const width = await page.evaluate("document.documentElement.scrollWidth");
  expect(width, page.url()).toBeLessThanOrEqual(page.viewportSize()!.width);
}
