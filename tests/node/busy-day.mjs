// The jobs of a day with hundreds of runs: finding, settling, cancelling, and an incident.
import assert from "node:assert/strict";
import { confirm, finish, follow, look, page, rows, shows, signIn } from "./browsing.mjs";

async function search(fields) {
  for (const [label, text] of Object.entries(fields)) {
    const field = page.getByRole("search").getByLabel(label).first();
    await (label === "Status" ? field.selectOption(text) : field.fill(text));
  }
  await follow("Search", "button");
}

await signIn("operator");
await shows("For you to decide 111");
await look("inbox-busy");
await follow("Search all 111");
await shows("111 requests");
await look("approvals-busy");
await follow("Next");
assert.equal(await rows().count(), 11);
await follow("Previous");
assert.equal(await rows().count(), 100);
await search({ Resource: "payment/big_7" });
assert.match(await rows().innerText(), /20.07 USD/);

await search({ Resource: "payment/big_9" });
await rows().first().getByRole("link").click();
await shows("This may be a duplicate.");
await look("approval-duplicate");

await follow("Inbox");
await follow(/may or may not have taken effect/);
await look("run-unknown");
await page.getByLabel("If it took effect").fill('{"id": ');
await follow("It took effect", "button");
await shows("not usable JSON");
assert.equal(await page.getByLabel("If it took effect").inputValue(), '{"id":');
await page.getByLabel("If it took effect").fill('{"id": "re_1"}');
await follow("It took effect", "button");
await shows('"operator" settled its outcome');

await signIn("requester");
await follow("Runs");
await look("runs-busy");
await search({ Status: "rejected" });
await rows().getByRole("link").click();
await shows("Charged only once");
await look("run-rejected");
await follow("Runs");
await search({ Agent: "twice" });
await rows().getByRole("link").click();
await page.locator("summary", { hasText: "Cancel the run" }).click();
await shows("Money has moved, or may have.");
await page.getByLabel("Reason").fill("Wrong customer");
await look("run-cancelling");
await follow("Yes, cancel the run", "button");
await shows("requester cancelled this run.");
await follow("Runs");
await search({ Resource: "payment/over*" });
await rows().getByRole("link").click();
await shows("the refunds would come to more than the payment");
await look("run-denied");

await signIn("admin");
await follow("UTC");
await page.getByLabel("Zone").fill("Asia/Tokyo");
await look("time-zone");
await follow("Use this zone", "button");
await follow("Overview");
await shows("days in Asia/Tokyo");
await look("overview");
await follow("Ledger");
await shows(/ JST$/);
const newest = await rows().first().innerText();
await follow("Older");
await follow("Newer");
assert.equal(await rows().first().innerText(), newest);
await search({ Resource: "payment/rejected" });
await shows(/rejected it/);
await look("ledger-of-a-resource");

await follow("Incidents");
await page.getByLabel("An agent").check();
await page.getByLabel("Which one").fill("refnud");
await follow("Preview", "button");
await page.getByRole("alert").waitFor();
await look("incidents-mistyped");
await page.getByLabel("Which one").fill("refund");
await follow("Preview", "button");
await shows("It reaches 111 runs");
await look("revocation-preview");
await page.getByLabel("Reason").fill("Bad release");
await follow("Revoke now", "button");
await shows("Bad release");
await shows("111 runs");
await look("revocation");
await confirm("Lift");

await finish();
