"""The refund example's payments service, with FastAPI. docs/runs/sdks.md says how to run it."""

import argparse
import json
import os
import socket
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from surety_sdk import Broker, Guard, Verifier

app = FastAPI()


@app.get("/payments/{id}")
def payment(id: str) -> dict[str, Any]:
    return {"id": id, "amount": 50_000, "currency": "USD"}


@app.get("/statements/{month}.json")
def statement(month: str, limit: int) -> dict[str, Any]:
    return {"month": month, "limit": limit, "payments": []}


@app.post("/refunds")
async def refund(request: Request) -> dict[str, Any]:
    return {**await request.json(), "status": "refunded", "for": request.state.surety.subject}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8099)
    parser.add_argument("--environment", default="production")
    parser.add_argument("--allow-simulated", action="store_true")
    parser.add_argument("--max-staleness", type=float, default=30)
    flags = parser.parse_args()
    verifier = Verifier(
        Broker.from_environment(),
        "payments",
        os.environ["SURETY_SERVICE_KEY"],
        environment=flags.environment,
        allow_simulated=flags.allow_simulated,
        max_staleness=flags.max_staleness,
    )
    routes = {
        "GET /payments/{id}": "payments.get",
        "GET /statements/{month}.json?limit:int": "payments.statement",
        "POST /refunds": "payments.refund",
    }
    app.add_middleware(Guard, verifier=verifier, routes=routes)
    listener = socket.create_server(("127.0.0.1", flags.port))
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
