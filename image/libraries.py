"""What a program needs of this system to run elsewhere."""

import re
from pathlib import Path

from .programs import ImageError, installed, run

SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")


def linked(file: Path) -> set[Path]:
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", run("ldd", file).decode())}


def with_tpm(binary: Path) -> set[Path]:
    libraries = linked(binary)
    loader = next((it for it in libraries if it.name.startswith("libtss2-tctildr")), None)
    if loader is None:
        raise ImageError(f"{binary} cannot reach a TPM: build it with `--features tpm`")
    # The TSS loads this one by name.
    device = installed(loader.with_name("libtss2-tcti-device.so.0"), "libtss2-dev")
    return libraries | {device} | linked(device)
