import { agent, call } from "./surety.js";

export const run = agent(async (refund) => {
  console.log(`refunding ${refund.amount} of ${refund.payment_id}`);
  return call("payments.refund", refund);
});
