// A backend that uses the package: `node backend.mjs PORT TOKENS`.
import assert from "node:assert/strict";
import express from "express";
import { Broker, Client, type RunEvent, type Verifier, type WebhookMessage, Webhooks, guard } from "surety-sdk";

const broker = Broker.fromEnvironment();
const tokens: Record<string, string> = JSON.parse(process.argv[3]);
const [user, operator] = [new Client(broker, async () => tokens.requester), new Client(broker, tokens.operator)];
const common = { purpose: "duplicate-charge", delegation: { resources: ["payment/*"] } };
const refund = { payment_id: "pay_1", amount: 6800, currency: "USD" };

const app = express();
const posted = new Promise<Buffer>((resolve) =>
  app.post("/hook", express.raw({ type: "*/*" }), (request, response) => {
    resolve(request.body);
    response.end();
  }),
);
// This route's body has been parsed already, so the guard must refuse to work.
app.post("/parsed", express.json(), guard(undefined as unknown as Verifier, "payments.refund"), (_, response) => void response.end());
const server = app.listen(Number(process.argv[2]), "127.0.0.1");

const { run } = await user.startRun({ agent: "refund", input: refund, stream: true, ...common });
let waiting;
for await (const event of user.follow(run)) {
  if (event.type === "wait" && (waiting = event)) break;
}
assert.ok(waiting);
await assert.rejects(user.approve(waiting.wait.id), { code: "separation_of_duties", status: 403 });
await assert.rejects(user.wait(run, { until: "ended", timeoutSeconds: 0 }), { name: "TimeoutError" });
const stopping = AbortSignal.timeout(200);
await assert.rejects(async () => {
  for await (const _ of user.follow(run, { signal: stopping }));
}, { name: "AbortError" });
for await (const approval of operator.approvals()) await operator.approve(approval.id, "Seen");

const rest: RunEvent[] = [];
for await (const event of user.follow(run, { after: waiting.id })) rest.push(event);
assert.deepEqual(rest.flatMap((it) => (it.type === "step" ? [it.capability] : [])), ["payments.refund", "chat"]);
assert.equal(rest.map((it) => (it.type === "text" ? it.text : "")).join(""), "Done,\u2028at last");
assert.equal((await user.run(run)).status, "completed");

const [body, webhooks] = [await posted, await Webhooks.start(broker, "desk")];
const { type, data }: WebhookMessage = await webhooks.verify(body);
assert.deepEqual([type, data.run, data.status], ["run_ended", run, "completed"]);
await assert.rejects((await Webhooks.start(broker, "another")).verify(body), { code: "wrong_audience" });
for (const forged of [`${body.subarray(0, -8)}AAAAAAAA`, tokens.admin, ""]) {
  await assert.rejects(webhooks.verify(forged), { code: "invalid_token" });
}

const start = async (agent: string, input: unknown) => user.wait((await user.startRun({ agent, input, ...common })).run);
const asked = await start("asker", {});
await user.answer(asked.wait!, { value: { colour: "blue" } });
assert.deepEqual((await user.wait(asked.run)).output, { colour: "blue" });
assert.equal((await operator.reject((await start("refund", { ...refund, payment_id: "pay_2" })).wait!.id)).status, "rejected");
assert.equal((await user.cancel((await start("asker", {})).run, "Not needed")).reason?.code, "cancelled");
await assert.rejects(user.follow("run_unknown").next(), { code: "unknown_run" });
await assert.rejects(user.run("../account"), { code: "invalid_request" });
const parsed = await fetch(`http://127.0.0.1:${process.argv[2]}/parsed`, { method: "POST", body: "{}", headers: { "content-type": "application/json" } });
assert.ok(parsed.status === 500 && (await parsed.text()).includes("needs the raw body"));
server.close().closeAllConnections();
