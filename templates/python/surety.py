"""Surety's SDK for Python. Import every module at the top of a file: none can be loaded later."""

import json
import random
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from componentize_py_types import Err
from wit_world.imports import host

prompt = host.prompt
file = host.file


class CallError(Exception):
    """Why a call gave no reply. `code` is stable, such as `outside_delegation` or `service_error`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


def call_text(capability: str, arguments: Mapping[str, Any]) -> str:
    """Asks for one action. It returns after any approval, however long that takes."""
    try:
        return host.call(capability, json.dumps(arguments))
    except Err as error:
        raise CallError(error.value.code, error.value.message) from None


def call(capability: str, arguments: Mapping[str, Any]) -> Any:
    """The same, for a reply that is JSON."""
    return json.loads(call_text(capability, arguments) or "null")


def tools() -> list[dict[str, Any]]:
    """The capabilities that this run could use."""
    return list(call("surety.tools", {}))


def agent(handler: Callable[[Any], object]) -> type:
    """Name the result `WitWorld`. What the handler raises fails the run."""

    class Agent:
        def run(self, text: str) -> str:
            # Otherwise every run would draw the numbers that were fixed when it was built.
            random.seed()
            try:
                return json.dumps(handler(json.loads(text)))
            except Exception as error:  # noqa: BLE001 - anything else would be a crash with no reason
                traceback.print_exc()
                raise Err(str(error)) from None

    return Agent
