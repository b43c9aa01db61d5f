"""Surety's SDK for Python. Import every module at the top of a file: none can be loaded later."""

import encodings.idna  # noqa: F401 - a guest has only the modules that were imported when it was built
import json
import random
import sys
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


class NoNetworkError(RuntimeError):
    """A WebAssembly agent tried to use a socket."""

    def __init__(self) -> None:
        super().__init__(
            "a WebAssembly agent has no network: use `surety.call`, or run this program "
            "as a process agent, for which `surety agent init` writes the manifest"
        )


def _refuse_network(event: str, _: object) -> None:
    # Looking up a name would crash the guest, with no exception to catch.
    if event.startswith(("socket.", "http.client.", "urllib.")) and event != "socket.gethostname":
        raise NoNetworkError


def _refuse_request(*_: object, **__: object) -> None:
    raise NoNetworkError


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
            sys.addaudithook(_refuse_network)
            # For HTTPS it would fail on its missing certificates first.
            if adapters := sys.modules.get("requests.adapters"):
                adapters.HTTPAdapter.send = _refuse_request
            try:
                return json.dumps(handler(json.loads(text)))
            except Exception as error:  # noqa: BLE001 - anything else would be a crash with no reason
                traceback.print_exc()
                raise Err(str(error)) from None

    return Agent
