// A person's way through the console of `surety dev`: `node console.mjs CONSOLE_LINK`.
// With SURETY_SCREENSHOTS, it saves each page there, wide and narrow.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.env.SURETY_TEST_NODE}/`)("playwright-core");
const browser = await chromium.launch({
  executablePath: process.env.SURETY_TEST_CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const page = await browser.newPage();
page.setDefaultTimeout(120_000);
const trouble = [];
page.on("request", (request) => new URL(request.url()).hostname === "127.0.0.1" || trouble.push(request.url()));
page.on("console", (message) => message.text().includes("Content Security Policy") && trouble.push(message.text()));

const follow = async (name, role = "link") => {
  await page.getByRole(role, { name }).first().click();
  await page.waitForLoadState();
};
const shows = (text) => page.locator("main").getByText(text).first().waitFor();

async function look(name) {
  for (const [width, height] of [[375, 720], [1200, 800]]) {
    await page.setViewportSize({ width, height });
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is wider than ${width}`);
    if (process.env.SURETY_SCREENSHOTS) await page.screenshot({ path: `${process.env.SURETY_SCREENSHOTS}/${name}-${width}.png`, fullPage: true });
  }
}

async function signIn(user) {
  if (await page.getByRole("button", { name: "Sign out" }).count()) await follow("Sign out", "button");
  await follow("Sign in with dev");
  await follow(user);
  await page.getByRole("heading", { name: "Inbox" }).waitFor();
  await page.getByText("Simulated hardware.").waitFor();
}

async function revoke(label, within = page.locator("main")) {
  await within.locator("summary", { hasText: label }).first().click();
  await follow(`Yes, ${label.toLowerCase()}`, "button");
}

await page.goto(process.argv[2]);
await look("sign-in");
await signIn("operator");
await look("inbox");
await follow(/pay_1/);
await shows("amount = 6800");
await look("approval");
await page.setViewportSize({ width: 375, height: 720 });
await page.getByLabel("Comment").fill("Seen on the <b>statement</b>\u202e");
await follow("Approve", "button");
await shows("Seen on the <b>statement</b>\\u{202e}");
await look("approval-given");
await follow("My authority");
await look("authority-empty");

await signIn("requester");
await follow("Runs");
while (!(await page.locator("tr", { hasText: "completed" }).count())) await page.reload();
await look("runs");
await page.locator("tr", { hasText: "completed" }).getByRole("link").click();
await shows("Timeline");
assert.deepEqual(await page.locator(".graph b").allInnerTexts().then((names) => names.toSpliced(3, 1)), ["requester", "duplicate-charge", "refund", "operator", "payments.refund"]);
await look("run");
await page.locator(".graph").getByRole("link", { name: /^Tool/ }).click();
assert.match(await page.locator("li:target").innerText(), /the service answered 200/);
await page.locator(".graph").getByRole("link", { name: /^Approver/ }).click();
await shows("used");

await follow("My authority");
await look("authority");
await revoke("Revoke", page.locator("tr", { hasText: "on the event" }));
await shows(/^revoked$/);
await page.locator("tr", { hasText: "waiting" }).getByRole("link").click();
await shows("held");
await look("run-waiting");
await revoke("Revoke");
await shows(/^failed$/);

await signIn("admin");
await look("inbox-empty");
await follow("Ledger");
await look("ledger");
await page.getByLabel("Resource").fill(" payment/pay_9 ");
await follow("Search", "button");
await shows("No entry matches.");
await look("ledger-empty");
await page.getByLabel("Resource").fill("payment/pay_1");
await page.getByLabel("Since").fill("2020-01-01T00:00");
await follow("Search", "button");
await shows(/approved by/);
await follow("Workloads");
await look("workloads");
await revoke("Stop all agents");
await shows("No agent of this tenant can act");
await look("workloads-stopped");

await browser.close();
assert.deepEqual(trouble, []);
