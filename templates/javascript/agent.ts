import { agent, call } from "./surety.js";

interface Refund {
  payment_id: string;
  amount: number;
  currency: string;
}

export const run = agent(async (refund: Refund) => {
  console.log(`refunding ${refund.amount} of ${refund.payment_id}`);
  return call<Refund & { id: string }>("payments.refund", refund);
});
