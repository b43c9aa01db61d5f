// Two tenants' people open the link to one approval, and sign in at `oidc-provider`.
import assert from "node:assert/strict";
import { finish, follow, look, page, shows } from "./browsing.mjs";

async function arrive(issuer, login) {
  await page.context().clearCookies();
  await page.goto(process.argv[2]);
  await follow(`Sign in with ${issuer}`);
  await page.locator("[name=login]").fill(login);
  assert.ok(page.url().startsWith("https://"));
  await page.locator("[name=password]").fill("any");
  await follow("Sign-in", "button");
  await follow("Continue", "button");
  await page.waitForURL(process.argv[2]);
}

await arrive("rival", "boss");
await shows("there is no approval");
await look("problem");
await follow("Go to the inbox");
await page.getByText("boss · rival").waitFor();
await shows("Nothing waits for you");
const empty = { Approvals: "0 requests", Runs: "0 runs", Overview: "None in these days", Workloads: "No runtime", Incidents: "None.", Memory: "No agent has kept" };
for (const [tab, words] of Object.entries(empty)) {
  await follow(tab);
  await shows(words);
  await look(`${tab.toLowerCase()}-of-a-new-tenant`);
}

await arrive("staff", "approver");
await shows("68.00 USD");
await follow("Approve", "button");
await shows(/approver approved/);
const session = (await page.context().cookies()).find((it) => it.name === "__Host-surety-session");
assert.ok(session.secure && session.httpOnly);
await follow("Sign out", "button");
await shows("Sign in with staff");

await finish();
