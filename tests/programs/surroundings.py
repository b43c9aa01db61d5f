"""Looks for what a sandbox must not have. Its input names a port and files of the test's own. It prints what it found."""

import ctypes
import json
import os
import socket
import sys
from pathlib import Path

given = json.load(sys.stdin)


def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True


def status(field):
    return next(
        it.split()[1] for it in Path("/proc/self/status").read_text().splitlines() if it.startswith(field)
    )


def environments():
    paths = [it for it in Path("/proc").glob("[0-9]*/environ") if works(it.read_bytes)]
    return b"".join(it.read_bytes() for it in paths).decode()


found = {
    "port": works(lambda: socket.create_connection(("127.0.0.1", given["port"]), 5)),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "vsock": works(lambda: socket.socket(socket.AF_VSOCK)),
    "files": [it for it in given["files"] if os.path.exists(it) or os.path.exists(f"/proc/1/root{it}")],
    "devices": sorted(
        it.name for it in Path("/dev").iterdir() if it.is_char_device() and not it.is_symlink()
    ),
    "sysfs": os.path.exists("/sys/kernel"),
    "processes": len(list(Path("/proc").glob("[0-9]*"))),
    "descriptors": sorted(
        int(it) for it in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{it}")
    ),
    "canary": "canary" in environments(),
    "scratch": os.listdir("/tmp") + os.listdir("/dev/shm"),
    "writable": [
        it for it in ["/", "/agent", "/usr", "/etc", "/dev", "/run", "/tmp"] if works(Path(it, "new").touch)
    ],
    "capabilities": int(status("CapEff"), 16) + int(status("CapPrm"), 16),
    "confinement": [status("NoNewPrivs"), status("Seccomp:")],
    "namespace": ctypes.CDLL(None).unshare(0x10000000) == 0,
}
print(json.dumps(found))
