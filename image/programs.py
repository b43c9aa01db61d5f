"""The programs that the build runs, and the Debian package of each."""

import os
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
PACKAGES = {
    "depmod": "kmod",
    "modprobe": "kmod",
    "mformat": "mtools",
    "mmd": "mtools",
    "mcopy": "mtools",
    "objcopy": "binutils",
    "objdump": "binutils",
    "strip": "binutils",
    "qemu-system-x86_64": "qemu-system-x86",
    "sfdisk": "fdisk",
    "swtpm_setup": "swtpm-tools",
}


class ImageError(Exception):
    """A cause and its fix, for the user."""


def find(program: str | Path) -> str:
    found = shutil.which(program, path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")
    if found is None and program == "sev-snp-measure":
        raise ImageError("`sev-snp-measure` is missing: run `pip install sev-snp-measure`")
    if found is None:
        raise ImageError(
            f"`{program}` is missing: run `apt-get install {PACKAGES.get(str(program), program)}`"
        )
    return found


def run(program: str | Path, *arguments: str | Path, stdin: bytes = b"", cwd: Path | None = None) -> bytes:
    done = subprocess.run([find(program), *arguments], input=stdin, cwd=cwd, capture_output=True, check=False)
    if done.returncode != 0:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise ImageError(f"`{Path(program).name}` failed: {said}")
    return done.stdout


def installed(path: Path, package: str) -> Path:
    if not path.exists():
        raise ImageError(f"{path} is missing: run `apt-get install {package}`")
    return path
