// A user revokes an account that they had connected.
import { confirm, finish, follow, look, page, shows, signIn } from "./browsing.mjs";

await signIn("requester");
await follow("My authority");
await look("authority-connected");
await confirm("Revoke", page.locator("tr", { hasText: "crm.read" }));
await shows("None. Connect one");

await finish();
