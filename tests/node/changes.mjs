// A responder asks to lift a revocation. A reviewer lets that through, and a looser policy.
import { confirm, finish, follow, look, shows, signIn } from "./browsing.mjs";

await signIn("responder");
await follow("Incidents");
await follow("the capability payments.get");
await confirm("Lift");
await shows("Another person, who reviews changes, must approve it.");

await signIn("reviewer");
await shows("Changes to review 2");
await look("inbox-of-a-reviewer");
await follow(/A change from responder/);
await shows("Leak");
await look("change-lift");
await follow("Approve the change", "button");
await follow(/A change from admin/);
await shows("+when { context.totals.refunded <= 2000 };");
await shows(/1 of \d+ recent decisions would have changed/);
await look("change");
await follow("Approve the change", "button");
await shows("It is in force.");
await shows("Nothing waits for you");

await finish();
