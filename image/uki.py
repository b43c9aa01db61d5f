"""The unified kernel image, the disk that holds it, and what booting it does to the PCRs."""

import re
from hashlib import sha256
from pathlib import Path

from .programs import ImageError, installed, run

STUB = Path("/usr/lib/systemd/boot/efi/linuxx64.efi.stub")
# The kernel passes the words that it does not know to the first process.
COMMAND_LINE = "console=ttyS0 quiet panic=-1 lockdown=confidentiality sysctl.kernel.sysrq=0 rdinit=/usr/bin/surety-runtime boot"
# In the order in which the stub measures them, and the file of each.
SECTIONS = {".linux": "vmlinuz", ".osrel": "os-release", ".cmdline": "cmdline", ".initrd": "initrd"}
PAGE = 1 << 12
MIB = 1 << 20
GIB = 1 << 30
SECTOR = 512


def link(folder: Path) -> Path:
    # Later stubs measure further sections, and load the kernel in another way.
    if b"systemd-stub 252" not in installed(STUB, "systemd-boot-efi").read_bytes():
        raise ImageError("PCRs can be predicted only for systemd-stub 252: build on Debian 12")
    (folder / "cmdline").write_text(COMMAND_LINE)
    (folder / "os-release").write_text("ID=surety\nPRETTY_NAME=Surety\n")
    own = re.findall(r"^ +\d+ \S+ +(\w+) +(\w+)", run("objdump", "-h", STUB).decode(), re.MULTILINE)
    address, flags = max(int(size, 16) + int(start, 16) for size, start in own), []
    for section, name in SECTIONS.items():
        address += -address % PAGE
        flags += [
            "--add-section",
            f"{section}={folder / name}",
            "--change-section-vma",
            f"{section}={address}",
        ]
        address += (folder / name).stat().st_size
    # The file would otherwise hold the time of the build.
    run("objcopy", "--preserve-dates", *flags, STUB, folder / "surety.efi")
    return folder / "surety.efi"


def write_disk(uki: Path, disk: Path, unit: int) -> None:
    """A GPT disk of whole `unit`s with one EFI system partition, and nothing that the running machine reads."""
    mebibytes = uki.stat().st_size // MIB + 40
    size = (mebibytes + 2) * MIB
    with disk.open("wb") as file:
        file.truncate(size + -size % unit)
    run("sfdisk", disk, stdin=f"label: gpt\nstart=1MiB, size={mebibytes}MiB, type=uefi\n".encode())
    partition = ["-i", f"{disk}@@{MIB}"]
    run("mformat", *partition, "-F", "-c", "1", "-T", str(mebibytes * MIB // SECTOR), "::")
    run("mmd", *partition, "::EFI", "::EFI/BOOT")
    run("mcopy", *partition, uki, "::EFI/BOOT/BOOTX64.EFI")


def write_archive_for_gcp(disk: Path, archive: Path) -> None:
    """Compute Engine imports only this format of tar, with this name inside."""
    rules = ["--format=oldgnu", "--sparse", "--gzip", "--transform=s/.*/disk.raw/"]
    run("tar", "--create", *rules, "--file", archive, "--directory", disk.parent, disk.name)


def predict(folder: Path) -> dict[str, str]:
    """SHA-256 values, by PCR."""
    start = [sha256(b"Calling EFI Application from Boot Option").digest(), sha256(bytes(4)).digest()]
    programs = [_authenticode(folder / name) for name in ["surety.efi", "vmlinuz"]]
    sections = [
        sha256(part).digest()
        for section, name in SECTIONS.items()
        for part in [section.encode() + b"\0", (folder / name).read_bytes()]
    ]
    # The stub takes another command line, credentials and extensions from the host, and measures them into 12 and 13.
    return {"4": _extend(start + programs), "11": _extend(sections), "12": _extend([]), "13": _extend([])}


def _authenticode(file: Path) -> bytes:
    printed = run("pesign", "--hash", "--in", file).decode()
    return bytes.fromhex(re.findall(r"\b[0-9a-f]{64}\b", printed)[0])


def _extend(digests: list[bytes]) -> str:
    value = bytes(32)
    for digest in digests:
        value = sha256(value + digest).digest()
    return value.hex()
