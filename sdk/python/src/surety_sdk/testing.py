"""Fixtures for pytest, which loads them by itself. They run `SURETY_PROGRAM`, or else `surety` from the PATH."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

from .broker import Broker
from .client import Client


class Dev:
    """A running `surety dev`."""

    def __init__(self, ready: dict[str, Any]) -> None:
        # All that `surety dev --json` prints, such as `gateways` and `tokens`.
        self.ready = ready
        self.broker = Broker(ready["url"], ready["ca"])

    def client(self, user: str | None = None) -> Client:
        """For one of the project's users, or else its default one."""
        return Client(self.broker, self.ready["tokens"][user or self.ready["default_user"]])


@pytest.fixture
def surety_dev(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Dev]]:
    """Call it with a project's folder, and any flags of `surety dev`. Each call starts with an empty state."""
    with ExitStack() as started:

        def start(project: str | Path, *flags: str) -> Dev:
            state = tmp_path_factory.mktemp("surety") / "state"
            dev = Dev(started.enter_context(_serve("dev", project, "--no-reload", "--state", state, *flags)))
            started.callback(dev.broker.close)
            return dev

        yield start


@pytest.fixture
def simulated_tpm(monkeypatch: pytest.MonkeyPatch) -> Iterator[dict[str, str]]:
    """A new swtpm. The variables of `surety sim tpm`, such as `TPM2TOOLS_TCTI`, are returned and also set."""
    with _serve("sim", "tpm") as ready:
        for name, value in ready["environment"].items():
            monkeypatch.setenv(name, value)
        yield ready["environment"]


@contextmanager
def _serve(*arguments: str | Path) -> Iterator[dict[str, Any]]:
    command = [os.environ.get("SURETY_PROGRAM", "surety"), *arguments, "--json"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            ready = json.loads((process.stdout and process.stdout.readline()) or "{}")
            if "error" in ready or not ready:
                why = ready.get("error", {}).get("message", "see its standard error")
                pytest.fail(f"`surety {arguments[0]}` did not start: {why}", pytrace=False)
            yield ready
        finally:
            process.send_signal(signal.SIGINT)
