// A person's way through the console, with the refund example.
import assert from "node:assert/strict";
import { finish, follow, look, page, revoke, shows, signIn } from "./browsing.mjs";

await look("sign-in");
await signIn("operator");
await look("inbox");
await follow(/pay_1/);
await shows("amount = 6800");
await shows("68.00 USD");
await look("approval");
await follow("Ask the user", "button");
await shows("write your question in the box");
await page.getByText("Change the arguments").click();
await page.getByLabel("Arguments, as JSON").fill('{"amount": 68,');
await follow("Send the changed call", "button");
assert.equal(await page.getByLabel("Arguments, as JSON").inputValue(), '{"amount": 68,');
await look("approval-refused");
assert.ok(await page.getByRole("button", { name: "Approve" }).isHidden());
await page.getByText("Change the arguments").click();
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
await shows("The call succeeded.");
await look("approval-used");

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

await follow("Workloads");
await revoke("Lift");
await page.locator("summary", { hasText: "Stop all agents" }).waitFor();

await finish();
