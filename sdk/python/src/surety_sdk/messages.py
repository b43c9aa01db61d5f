"""The members of the API's JSON that most programs read. `/openapi.json` has all of them."""

from typing import Any, Literal, TypedDict

Status = Literal["queued", "running", "waiting", "completed", "failed", "denied"]


class Reason(TypedDict):
    code: str
    message: str


class Narrowing(TypedDict, total=False):
    """What a run is given, within its purpose."""

    resources: list[str]
    capabilities: list[str]
    limits: dict[str, int]
    fields: dict[str, list[str]]
    seconds: int


class Wait(TypedDict):
    id: str
    kind: Literal["approval", "input", "review", "takeover", "entitlements"]
    status: str
    run: str
    user: str
    capability: str
    arguments: Any
    preview: list[str]
    expires: str


class Run(TypedDict):
    run: str
    status: Status
    output: Any
    reason: Reason | None
    wait: Wait | None
    agent: str
    user: str
    created: str
    calls: list[dict[str, Any]]


class StatusEvent(TypedDict):
    type: Literal["status"]
    id: str
    status: Status
    reason: Reason | None


class TextEvent(TypedDict):
    type: Literal["text"]
    id: str
    step: int
    text: str


class StepEvent(TypedDict):
    type: Literal["step"]
    id: str
    step: int
    capability: str
    arguments: Any
    said: str | None
    reply: str | None
    failure: Reason | None
    withheld: bool


class WaitEvent(TypedDict):
    type: Literal["wait"]
    id: str
    wait: Wait


class EndEvent(TypedDict):
    type: Literal["end"]
    id: str
    run: Run


Event = StatusEvent | TextEvent | StepEvent | WaitEvent | EndEvent
