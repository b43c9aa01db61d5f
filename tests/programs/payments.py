"""The tools that the SDKs' programs share. An impatient one keeps httpx's timeout of 5 s, and tries again."""

import json
import random
import sys
import time
from datetime import datetime

import httpx
import requests

URL = "https://payments.example.com"
IS_IMPATIENT = json.load(sys.stdin)["impatient"]
PROMPT = f"It is {datetime.now().astimezone()}. Settle the dispute."


def send(library, method, path, body=None):
    """After a pause, so that parallel calls arrive in another order each time."""
    time.sleep(random.random() / 5)
    patience = {} if IS_IMPATIENT and library is httpx else {"timeout": 5 if IS_IMPATIENT else 300}
    while True:
        try:
            return library.request(method, URL + path, json=body, **patience).text
        except (httpx.TimeoutException, requests.Timeout):
            print("trying again", file=sys.stderr)


def tools(library):
    def get_payment(payment_id: str) -> str:
        """Read a payment."""
        return send(library, "GET", f"/payments/{payment_id}")

    def refund(payment_id: str, amount: int) -> str:
        """Refund a payment."""
        body = {"payment_id": payment_id, "amount": amount, "currency": "USD"}
        return send(library, "POST", "/refunds", body)

    return [get_payment, refund]
