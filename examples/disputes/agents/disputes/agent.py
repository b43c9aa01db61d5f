"""An ordinary OpenAI Agents SDK program. Nothing in it knows of Surety."""

import os
import sys
from datetime import datetime

import httpx
from agents import Agent, Runner, function_tool

payments = httpx.AsyncClient(
    base_url="https://payments.example.com",
    headers={"Authorization": f"Bearer {os.environ['PAYMENTS_API_KEY']}"},
)


@function_tool
async def get_payment(payment_id: str) -> str:
    """Read a payment."""
    return (await payments.get(f"/payments/{payment_id}")).text


@function_tool
async def refund(payment_id: str, amount: int) -> str:
    """Refund an amount of a payment, in cents."""
    body = {"payment_id": payment_id, "amount": amount, "currency": "USD"}
    return (await payments.post("/refunds", json=body)).text


agent = Agent(
    name="Disputes",
    instructions=f"It is {datetime.now()}. If the customer was charged twice, refund the second charge.",
    model="gpt-5-mini",
    tools=[get_payment, refund],
)
print(Runner.run_sync(agent, sys.stdin.read()).final_output)
