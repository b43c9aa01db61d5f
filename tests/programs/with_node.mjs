import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import OpenAI from "openai";

const { impatient } = await json(process.stdin);

async function send(path, body) {
  await sleep(Math.random() * 200);
  const request = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  for (;;) {
    try {
      const signal = AbortSignal.timeout(impatient ? 5000 : 300_000);
      return await (await fetch(`https://payments.example.com${path}`, { ...request, signal })).text();
    } catch (error) {
      if (error.name !== "TimeoutError") throw error;
      console.error("trying again");
    }
  }
}

const tools = {
  get_payment: ({ payment_id }) => send(`/payments/${payment_id}`),
  refund: (refund) => send("/refunds", { ...refund, currency: "USD" }),
};
const messages = [
  { role: "system", content: `It is ${new Date().toISOString()}. Settle the dispute.` },
  { role: "user", content: "I was charged twice" },
];
for (;;) {
  const { content, tool_calls } = await new OpenAI().chat.completions.stream({ model: "the-model", messages }).finalMessage();
  if (!tool_calls?.length) {
    console.log(content);
    break;
  }
  const resultOf = async ({ id, function: call }) => ({ role: "tool", tool_call_id: id, content: await tools[call.name](JSON.parse(call.arguments)) });
  messages.push({ role: "assistant", content, tool_calls }, ...(await Promise.all(tool_calls.map(resultOf))));
}
