"""What one signed-in user does at a broker."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, Literal, cast
from urllib.parse import quote

from .broker import Broker, Refused
from .messages import Event, Narrowing, Run, Wait

RETRY_PAUSE = 0.25
# Enough for a broker to restart.
OUTAGE_SECONDS = 30.0
LONGEST_POLL = 20.0


class Client:
    def __init__(self, broker: Broker, token: str | Callable[[], str]) -> None:
        """`token` is the user's, from your identity provider. A function is asked before each request."""
        self._broker = broker
        self._token = token if callable(token) else lambda: token

    def start_run(
        self,
        agent: str,
        *,
        purpose: str,
        input: Any,
        delegation: Narrowing | None = None,
        id: str | None = None,
        continues: str | None = None,
        conversation: str | None = None,
        stream: bool = False,
    ) -> Run:
        """The same `id` starts one run at most, so give one if you may call this again after an error."""
        body = {
            "id": id or f"run_{uuid.uuid4().hex}",
            "agent": agent,
            "purpose": purpose,
            "input": input,
            "delegation": delegation or {},
            "continues": continues,
            "conversation": conversation,
            "stream": stream,
        }
        return cast(Run, _through_outages(lambda: self._request("POST", "/v1/runs", json=body)))

    def run(self, run: str) -> Run:
        return cast(Run, self._request("GET", _route("runs", run)))

    def wait(self, run: str, *, until: Literal["settled", "ended"] = "settled", timeout: float = 300) -> Run:
        """The run once it has ended, or for `settled` needs a person. Raises `TimeoutError` otherwise."""
        deadline = time.monotonic() + timeout

        def poll() -> Any:
            left = min(max(deadline - time.monotonic(), 0), LONGEST_POLL)
            query = {"until": until, "wait_ms": int(left * 1000)}
            return self._request("GET", _route("runs", run), params=query)

        pending = ["queued", "running"] + (["waiting"] if until == "ended" else [])
        while (found := _through_outages(poll))["status"] in pending:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the run {run} is still {found['status']}")
        return cast(Run, found)

    def follow(self, run: str, *, after: str | None = None) -> Iterator[Event]:
        """The run's events up to its end, from its start or after the event whose `id` is `after`."""
        last_heard = time.monotonic()
        while True:
            try:
                for event in self._events(run, after):
                    yield event
                    if event["type"] == "end":
                        return
                    after, last_heard = event["id"], time.monotonic()
                last_heard = time.monotonic()
            except Refused as refused:
                if not refused.is_temporary or time.monotonic() - last_heard > OUTAGE_SECONDS + LONGEST_POLL:
                    raise
            time.sleep(RETRY_PAUSE)

    def cancel(self, run: str, reason: str | None = None) -> Run:
        return cast(Run, self._request("POST", _route("runs", run) + "/cancel", json={"reason": reason}))

    def answer(self, wait: Wait, value: Any = None, *, accept: bool | None = None) -> Wait:
        """Gives an input, a review's verdict, or the answer to an approver's question. It approves nothing."""
        body = {"wait": wait["id"], "value": value, "accept": accept}
        return cast(Wait, self._request("POST", _route("runs", wait["run"]) + "/answer", json=body))

    def approvals(self) -> Iterator[Wait]:
        """The pending approvals that the user asked for or has a role for, riskiest first."""
        query: dict[str, str] = {}
        while True:
            page = self._request("GET", "/v1/approvals", params=query)
            yield from page["waits"]
            if page["next"] is None:
                return
            query = {"after": page["next"]}

    def approve(self, approval: str, comment: str | None = None) -> Wait:
        return self._respond(approval, act="approve", comment=comment)

    def reject(self, approval: str, comment: str | None = None) -> Wait:
        return self._respond(approval, act="reject", comment=comment)

    def _respond(self, approval: str, **body: str | None) -> Wait:
        return cast(Wait, self._request("POST", _route("approvals", approval), json=body))

    def _request(self, method: str, route: str, **options: Any) -> Any:
        return self._broker.request(method, route, self._token(), **options)

    def _events(self, run: str, after: str | None) -> Iterator[Event]:
        route, headers = _route("runs", run) + "/events", {} if after is None else {"last-event-id": after}
        with self._broker.open("GET", route, self._token(), headers=headers) as reply:
            unread = b""
            # Not by lines of text: Python would also end one at U+2028, which a model may write.
            for chunk in reply.iter_bytes():
                *blocks, unread = (unread + chunk).split(b"\n\n")
                for block in blocks:
                    fields = dict(line.partition(b":")[::2] for line in block.split(b"\n"))
                    if b"data" in fields:
                        yield json.loads(fields[b"data"]) | {"id": fields[b"id"].strip().decode()}


def _route(kind: str, id: str) -> str:
    # A dot is escaped too, so that `..` cannot lead to another route.
    return f"/v1/{kind}/{quote(id, safe='').replace('.', '%2E')}"


def _through_outages(request: Callable[[], Any]) -> Any:
    """For a request that is safe to repeat."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return request()
        except Refused as refused:
            if not refused.is_temporary or time.monotonic() >= deadline:
                raise
        time.sleep(RETRY_PAUSE)
