"""The refund example's payments service, in Python. docs/services.md says how to run it."""

import argparse
import json
import os
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

from verifier import MAX_STALENESS, Refused, Verifier

MAX_BODY_BYTES = 1 << 20


class Payments(BaseHTTPRequestHandler):
    verifier: Verifier

    def do_GET(self) -> None:
        payment = {"id": unquote(self.path.removeprefix("/payments/"))}
        self.serve("payments.get", payment, lambda: {**payment, "amount": 50_000, "currency": "USD"})

    def do_POST(self) -> None:
        try:
            length = max(0, min(int(self.headers.get("Content-Length", 0)), MAX_BODY_BYTES))
            refund = json.loads(self.rfile.read(length))
        except ValueError:
            return self.answer(400, {"error": {"code": "invalid_request"}})
        self.serve("payments.refund", refund, lambda: {**refund, "status": "refunded"})

    def serve(self, capability: str, arguments: Any, act: Callable[[], object]) -> None:
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            # Under TLS, also pass `self.connection.getpeercert(binary_form=True)`.
            self.verifier.verify(token, capability, arguments)
        except Refused as refused:
            return self.answer(refused.status, {"error": {"code": refused.code}})
        self.answer(200, act())

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8099)
    parser.add_argument("--environment", default="production")
    parser.add_argument("--allow-simulated", action="store_true")
    parser.add_argument("--max-staleness", type=float, default=MAX_STALENESS)
    flags = parser.parse_args()
    Payments.verifier = Verifier(
        broker=os.environ["SURETY_URL"],
        ca=os.environ["SURETY_CA"],
        key=os.environ["SURETY_SERVICE_KEY"],
        audience="payments",
        environment=flags.environment,
        simulated=flags.allow_simulated,
        max_staleness=flags.max_staleness,
    )
    server = ThreadingHTTPServer(("127.0.0.1", flags.port), Payments)
    print(json.dumps({"url": f"http://127.0.0.1:{server.server_port}"}), flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
