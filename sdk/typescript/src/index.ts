export { Broker, Refused } from "./broker.js";
export { Client, type RunRequest } from "./client.js";
export { guard } from "./express.js";
export type { Narrowing, Run, RunEvent, Wait } from "./messages.js";
export { type Authorized, Verifier, type VerifierOptions } from "./verifier.js";
export { type WebhookMessage, Webhooks } from "./webhooks.js";
