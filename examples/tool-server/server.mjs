// The refund example's payments service, with Express. docs/runs/sdks.md says how to run it.
import { parseArgs } from "node:util";
import express from "express";
import { Broker, Verifier, guard } from "surety-sdk";

const { values: flags } = parseArgs({
  options: {
    port: { type: "string", default: "8099" },
    environment: { type: "string", default: "production" },
    "allow-simulated": { type: "boolean", default: false },
    "max-staleness": { type: "string", default: "30" },
  },
});
const verifier = await Verifier.start(Broker.fromEnvironment(), "payments", process.env.SURETY_SERVICE_KEY, {
  environment: flags.environment,
  allowSimulated: flags["allow-simulated"],
  maxStalenessSeconds: Number(flags["max-staleness"]),
});

const app = express();
app.get("/payments/:id", guard(verifier, "payments.get"), (request, response) => {
  response.json({ id: request.params.id, amount: 50_000, currency: "USD" });
});
const limited = { query: ["limit"], integers: ["limit"] };
app.get("/statements/:month.json", guard(verifier, "payments.statement", limited), (request, response) => {
  response.json({ month: request.params.month, limit: Number(request.query.limit), payments: [] });
});
app.post("/refunds", guard(verifier, "payments.refund"), (request, response) => {
  response.json({ ...request.body, status: "refunded", for: response.locals.surety.subject });
});
const server = app.listen(Number(flags.port), "127.0.0.1", () => {
  console.log(JSON.stringify({ url: `http://127.0.0.1:${server.address().port}` }));
});
