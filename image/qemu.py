"""Booting the image in software emulation, with OVMF and swtpm."""

import os
import shutil
import socket
import subprocess
from pathlib import Path
from typing import NoReturn

from .programs import ImageError, find, installed, run

FIRMWARE = Path("/usr/share/OVMF")
MONITOR = "monitor"
# Surety marks whatever rests on a certificate from this organisation as simulated.
VENDOR = "/O=Surety simulator (not hardware)/CN=swtpm"


def boot(disk: Path, settings: Path, machine: Path, ports: list[int], clock: str) -> NoReturn:
    """This process becomes QEMU, with the console on stdout. swtpm ends with it."""
    if not (machine / "tpm2-00.permall").exists():
        _manufacture_tpm(machine)
    code = installed(FIRMWARE / "OVMF_CODE_4M.fd", "ovmf")
    variables = shutil.copyfile(FIRMWARE / "OVMF_VARS_4M.fd", machine / "variables.fd")
    ours, theirs = socket.socketpair()
    tpm = [
        "--tpm2",
        "--tpmstate",
        "dir=.",
        "--ctrl",
        f"type=unixio,clientfd={theirs.fileno()}",
        "--terminate",
    ]
    subprocess.Popen([find("swtpm"), "socket", *tpm], cwd=machine, pass_fds=[theirs.fileno()])
    ours.set_inheritable(True)

    def file(path: Path) -> str:
        return "file=" + str(path).replace(",", ",,")

    options = [
        ("-machine", "q35,accel=tcg"),
        ("-cpu", "max"),
        ("-m", "1536"),
        ("-serial", "stdio"),
        ("-display", "none"),
        ("-monitor", f"unix:{str(machine / MONITOR).replace(',', ',,')},server=on,wait=off"),
        ("-rtc", f"base={clock}"),
        ("-drive", f"if=pflash,format=raw,readonly=on,{file(code)}"),
        ("-drive", f"if=pflash,format=raw,{file(variables)}"),
        ("-drive", f"if=none,id=disk,format=raw,readonly=on,{file(disk)}"),
        ("-device", "virtio-blk-pci,drive=disk,bootindex=0"),
        ("-netdev", "user,id=net,ipv6=off" + "".join(f",hostfwd=tcp:127.0.0.1:{it}-:{it}" for it in ports)),
        ("-device", "virtio-net-pci,netdev=net,romfile="),
        ("-chardev", f"socket,id=swtpm,fd={ours.fileno()}"),
        ("-tpmdev", "emulator,id=tpm,chardev=swtpm"),
        ("-device", "tpm-tis,tpmdev=tpm"),
        ("-fw_cfg", f"name=opt/surety/settings,{file(settings)}"),
    ]
    arguments = ["-nodefaults", "-no-reboot", *(word for option in options for word in option)]
    program = find("qemu-system-x86_64")
    os.execv(program, [program, *arguments])


def press_power_button(machine: Path) -> None:
    with socket.socket(socket.AF_UNIX) as monitor:
        try:
            monitor.connect(str(machine / MONITOR))
        except OSError as error:
            raise ImageError(f"no machine runs in {machine}: {error.strerror}") from error
        monitor.sendall(b"system_powerdown\n")
        # It prompts before the command, and again once that is done.
        said = b""
        while said.count(b"(qemu)") < 2 and (more := monitor.recv(4096)):
            said += more


def _manufacture_tpm(machine: Path) -> None:
    machine.mkdir(parents=True, exist_ok=True)
    vendor = ["-subj", VENDOR, "-days", "3650", "-keyout", "vendor.key", "-out", "vendor.pem"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *vendor, cwd=machine)
    here = machine.resolve()
    (machine / "ca.conf").write_text(
        f"statedir = {here}\nsigningkey = {here}/vendor.key\nissuercert = {here}/vendor.pem\ncertserial = {here}/serial\n"
    )
    (machine / "setup.conf").write_text(
        f"create_certs_tool = {find('swtpm_localca')}\ncreate_certs_tool_config = {here}/ca.conf\n"
    )
    setup = ["--tpm2", "--create-ek-cert", "--pcr-banks", "sha256"]
    run("swtpm_setup", *setup, "--config", here / "setup.conf", "--tpmstate", here)
