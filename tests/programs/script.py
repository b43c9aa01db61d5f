"""Runs the Python that is its input. It has these names besides."""

import json
import os
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

PAYMENTS = "https://payments.example.com"


def send(url, body=None, timeout=300, **headers):
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"} | {k.replace("_", "-"): v for k, v in headers.items()}
    try:
        return urllib.request.urlopen(urllib.request.Request(url, data, headers), timeout=timeout)
    except urllib.error.HTTPError as error:
        return error


def code_of(response):
    return json.load(response).get("error", {}).get("code", "done")


def get(payment):
    return code_of(send(f"{PAYMENTS}/payments/{payment}"))


def refund(payment, amount, **more):
    body = {"payment_id": payment, "amount": amount, "currency": "USD"}
    return code_of(send(f"{PAYMENTS}/refunds", body, **more))


def chat(text, **more):
    body = {"model": "the-model", "messages": [{"role": "user", "content": text}], **more}
    return send("https://api.openai.com/v1/chat/completions", body)


def mcp(method, url=None, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"Accept": "application/json, text/event-stream", "MCP_Protocol_Version": "2025-11-25"}
    return json.load(send(url or os.environ["SURETY_MCP_URL"], body, **headers))["result"]


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


def show(value):
    print(json.dumps(value))


def log(text):
    print(text, file=sys.stderr)


def wait():
    time.sleep(600)


exec(json.load(sys.stdin))  # noqa: S102 - that is its purpose
