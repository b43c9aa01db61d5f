"""The official Python SDKs, against a gateway. Prints what each of them got."""

import asyncio
import json
import os
import subprocess
import sys

import anthropic
import httpx2
import openai
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

SURETY, URL, TOKEN = sys.argv[1], sys.argv[2], os.environ["OPENAI_API_KEY"]
HELLO = [{"role": "user", "content": "hello"}]


async def refund(transport, mode, payment):
    async with Client(transport, mode=mode) as client:
        arguments = {"payment_id": payment, "amount": 5000, "currency": "USD"}
        waiting = await client.call_tool("payments_refund", arguments)
        approval = waiting.structured_content["approval"]
        approve = [SURETY, "approvals", "approve", approval, "--as", "operator"]
        await asyncio.to_thread(subprocess.run, approve, check=True, capture_output=True)
        made = await client.call_tool("payments_refund", arguments)
        return {
            "revision": client.protocol_version,
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "errors": [waiting.is_error, made.is_error],
            "refunded": made.structured_content["refunded"]["payment_id"] == payment,
        }


async def tools():
    results = []
    for mode in ["auto", "legacy"]:
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
            results.append(await refund(streamable_http_client(URL, http_client=http), mode, f"http_{mode}"))
        bridge = StdioServerParameters(command=SURETY, args=["mcp"], cwd=os.getcwd())
        results.append(await refund(stdio_client(bridge), mode, f"stdio_{mode}"))
    return results


def models():
    chat, messages = openai.OpenAI(), anthropic.Anthropic().messages
    chunks = chat.chat.completions.create(model="the-model", messages=HELLO, stream=True)
    with messages.stream(model="other-model", max_tokens=100, messages=HELLO) as stream:
        streamed = list(stream.text_stream)
    try:
        chat.chat.completions.create(model="the-model", messages=HELLO, n=2)
        refusal = None
    except openai.BadRequestError as error:
        refusal = error.code
    return {
        "listed": sorted(model.id for model in chat.models.list()),
        "openai": chat.chat.completions.create(model="the-model", messages=HELLO).choices[0].message.content,
        "openai_stream": [
            it.choices[0].delta.content for it in chunks if it.choices and it.choices[0].delta.content
        ],
        "anthropic": messages.create(model="other-model", max_tokens=100, messages=HELLO).content[0].text,
        "anthropic_stream": streamed,
        "refusal": refusal,
    }


print(json.dumps({"mcp": asyncio.run(tools()), "models": models()}))
