"""The image's whole file system: the runtime, its libraries and settings, drivers, and a DHCP client."""

import json
import lzma
import os
import re
import shutil
from hashlib import sha256
from pathlib import Path

from . import libraries
from .programs import ImageError, installed, run

# The network cards of QEMU, Azure, GCP and AWS. QEMU's settings. The power button, and Azure's request to shut down.
# The guest drivers of SEV-SNP, after its ciphers, and of TDX.
DRIVERS = (
    "virtio_pci virtio_net hv_netvsc gve ena qemu_fw_cfg button evdev hv_utils "
    "configfs ctr ghash-generic gcm sev-guest tdx-guest"
)
# Debian 12's own, 6.1, has neither configfs-tsm nor TDX.
KERNEL = "linux-image-6.12-amd64"
DHCP_CLIENT = Path("/usr/lib/klibc/bin/ipconfig")
BUBBLEWRAP = Path("/usr/bin/bwrap")


def unpack_kernel(package: Path | None, cache: Path) -> Path:
    """Returns the kernel's file, in a tree that also has its modules."""
    if package is None:
        latest = re.search(r"Depends: (linux-image-\S+)", run("apt-cache", "depends", KERNEL).decode())
        if latest is None:
            raise ImageError(f"apt does not know {KERNEL}: run `apt-get update`, or give `--kernel`")
        cache.mkdir(parents=True, exist_ok=True)
        if not any(cache.glob(f"{latest[1]}_*.deb")):
            run("apt-get", "download", latest[1], cwd=cache)
        package = max(cache.glob(f"{latest[1]}_*.deb"))
    tree = cache / sha256(package.read_bytes()).hexdigest()
    if not (tree / "unpacked").exists():
        tree.mkdir(parents=True, exist_ok=True)
        run("dpkg-deb", "--extract", package, tree)
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        run("depmod", "--basedir", tree, next((tree / "lib/modules").iterdir()).name)
        (tree / "unpacked").touch()
    return next(tree.glob("boot/vmlinuz-*"))


def pack(
    root: Path, binary: Path, kernel: Path, ca: Path, settings: dict[str, str | int], dhcp_renewal: int
) -> bytes:
    """The same inputs give the same bytes."""

    def add(source: Path, place: str | Path) -> Path:
        target = root / str(place).lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(source, target)

    for folder in ["proc", "sys", "dev", "run", "tmp", "modules", "etc/surety"]:
        (root / folder).mkdir(parents=True)
    run("strip", add(binary, "/usr/bin/surety-runtime"))
    for library in libraries.with_tpm(binary):
        add(library, library)
    add(installed(DHCP_CLIENT, "klibc-utils"), DHCP_CLIENT)
    for library in re.findall(rb"/(?:usr/)?lib/klibc-[\w-]+\.so", DHCP_CLIENT.read_bytes()):
        add(Path(library.decode()), library.decode())
    if settings.get("processes"):
        for file in [installed(BUBBLEWRAP, "bubblewrap"), *libraries.linked(BUBBLEWRAP)]:
            add(file, file)
    add(installed(libraries.SYSTEM_ROOTS, "ca-certificates"), libraries.SYSTEM_ROOTS)

    modules = _modules(kernel)
    for name, module in modules.items():
        (root / "modules" / name).write_bytes(module)
    (root / "etc/surety/modules").write_text("".join(f"/modules/{name}\n" for name in modules))
    (root / "etc/surety/dhcp-renewal").write_text(str(dhcp_renewal))
    add(ca, "/ca.pem")
    lines = [
        f"{key} = {json.dumps(value)}\n" for key, value in {"format": 1, "ca": "ca.pem", **settings}.items()
    ]
    (root / "runtime.toml").write_text("".join(lines))

    paths = sorted(root.rglob("*"))
    for path in paths:
        path.chmod(0o755)
        os.utime(path, (0, 0))
    names = "".join(f"{path.relative_to(root)}\n" for path in paths).encode()
    archive = run("cpio", "--create", "--format=newc", "--reproducible", "--owner=0:0", stdin=names, cwd=root)
    return run("zstd", "--stdout", stdin=archive)


def _modules(kernel: Path) -> dict[str, bytes]:
    """By their names, each after those that it needs."""
    version = kernel.name.removeprefix("vmlinuz-")
    if not re.search(
        r"^CONFIG_TSM_REPORTS=", kernel.with_name(f"config-{version}").read_text(), re.MULTILINE
    ):
        raise ImageError(f"Linux {version} has no configfs-tsm: leave out `--kernel`, or give 6.7 or later")
    where = ["--dirname", str(kernel.parent.parent), "--set-version", version, "--config", "/dev/null"]
    plan = run("modprobe", *where, "--show-depends", "--all", *DRIVERS.split()).decode()
    paths = map(Path, re.findall(r"^insmod (.+\.ko\S*)", plan, re.MULTILINE))
    return {path.name.removesuffix(".xz"): _uncompressed(path) for path in paths}


def _uncompressed(module: Path) -> bytes:
    if module.suffix not in (".ko", ".xz"):
        raise ImageError(f"{module.name} is not compressed with xz: give `--kernel` one from Debian")
    return lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes()
