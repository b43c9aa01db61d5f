// Scores, memory, the registry and the report, with the sales example.
import assert from "node:assert/strict";
import { confirm, finish, follow, look, page, shows, signIn } from "./browsing.mjs";

await signIn("manager");
assert.deepEqual(await page.locator(".card .badge", { hasText: "score" }).allInnerTexts(), ["score 0.325", "score 0.225"]);
await look("inbox-ranked");
await follow(/webhook.post/);
await shows("novelty");
await look("approval-scored");

await signIn("seller");
await follow("Memory");
await look("memory");
const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "acme.md" }).click()]);
assert.equal(download.suggestedFilename(), "acme.md");
await confirm("Forget", page.locator("tr", { hasText: "acme.md" }));
await shows(/^forgotten$/);
await look("memory-forgotten");
await follow("Agents");
await look("agents");
await page.getByLabel("Region").fill(" EU ");
await follow("Search", "button");
assert.deepEqual(await page.locator("td[data-label=Agent] span").allInnerTexts(), ["sales"]);

await signIn("auditor");
await follow("Report");
await shows("notes.recall");
await look("report");

await finish();
