// A tool server that asks for a client certificate and requires bound tokens. `/other` checks against the server's certificate instead.
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import express from "express";
import { Broker, Verifier, guard } from "surety-sdk";

const options = { environment: "development", allowSimulated: true, requireBinding: true };
const verifier = await Verifier.start(Broker.fromEnvironment(), "payments", process.env.SURETY_SERVICE_KEY, options);
const [cert, key, ca] = ["tls.pem", "tls.key", process.env.SURETY_CA].map((file) => readFileSync(file));

const app = express();
app.post("/own", guard(verifier, "payments.own"), (_, response) => response.json(response.locals.surety.subject));
app.post("/other", (request, response) =>
  verifier.verify(request.headers.authorization.split(" ")[1], "payments.other", {}, new X509Certificate(cert).raw).then(
    (call) => response.json(call.subject),
    (refused) => response.status(401).json(refused.code),
  ),
);
const server = createServer({ cert, key, ca, requestCert: true, rejectUnauthorized: false }, app);
server.listen(0, "127.0.0.1", () => console.log(JSON.stringify({ url: `https://127.0.0.1:${server.address().port}` })));
