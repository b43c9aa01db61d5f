"""Starts itself as a stdio MCP server, whose tool asks the payments service. It also uses the runtime's MCP endpoint."""

import asyncio
import json
import os
import sys

import httpx
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from mcp.server.mcpserver import MCPServer


def look_up(payment_id: str) -> int:
    return httpx.get(f"https://payments.example.com/payments/{payment_id}").json()["amount"]


async def main():
    own = MCPServerStdio(
        {"command": "python", "args": [__file__, "serve"]}, client_session_timeout_seconds=120
    )
    door = MCPServerStreamableHttp({"url": os.environ["SURETY_MCP_URL"]}, client_session_timeout_seconds=120)
    async with own, door:
        amount = await own.call_tool("look_up", {"payment_id": "pay_1"})
        payment = await door.call_tool("payments_get", {"id": "pay_2"})
        names = [it.name for it in await door.list_tools()]
    print(json.dumps([amount.content[0].text, json.loads(payment.content[0].text)["id"], names]))


if sys.argv[1:]:
    server = MCPServer("own")
    server.tool()(look_up)
    server.run()
else:
    asyncio.run(main())
