// Driving a console, whose link is the first argument.
// With SURETY_SCREENSHOTS, each page is saved there, wide and narrow.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.env.SURETY_TEST_NODE}/`)("playwright-core");
const browser = await chromium.launch({
  executablePath: process.env.SURETY_TEST_CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
export const page = await browser.newPage({ ignoreHTTPSErrors: true });
page.setDefaultTimeout(120_000);
const trouble = [];
// An identity provider's own pages ask for a font. No such request leaves the browser.
await page.route((url) => url.hostname !== "127.0.0.1", (route) => {
  if (page.url().includes("/console")) trouble.push(route.request().url());
  return route.abort();
});
page.on("console", (message) => message.text().includes("Content Security Policy") && trouble.push(message.text()));

export const follow = async (name, role = "link") => {
  await page.getByRole(role, { name }).first().click();
  await page.waitForLoadState();
};
export const shows = (text) => page.locator("main").getByText(text).first().waitFor();

export async function look(name) {
  for (const [width, height] of [[375, 720], [1200, 800]]) {
    await page.setViewportSize({ width, height });
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is wider than ${width}`);
    if (process.env.SURETY_SCREENSHOTS) await page.screenshot({ path: `${process.env.SURETY_SCREENSHOTS}/${name}-${width}.png`, fullPage: true });
  }
}

export async function signIn(user) {
  if (await page.getByRole("button", { name: "Sign out" }).count()) await follow("Sign out", "button");
  await follow("Sign in with dev");
  await follow(user);
  await page.getByRole("heading", { name: "Inbox" }).waitFor();
  await page.getByText("Simulated hardware.").waitFor();
}

export const rows = () => page.locator("tbody tr");

export async function confirm(label, within = page.locator("main")) {
  await within.locator("summary", { hasText: label }).first().click();
  await follow(`Yes, ${label.toLowerCase()}`, "button");
}

export async function finish() {
  await browser.close();
  assert.deepEqual(trouble, []);
}

await page.goto(process.argv[2]);
