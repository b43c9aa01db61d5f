"""The measured image, whose only service is Surety's runtime, and containers. See docs/attestation/image.md and docs/operations/containers.md."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from . import containers, initrd, profiles, qemu, sbom, uki
from .programs import CHECKOUT, ImageError, run


def build(args: argparse.Namespace) -> None:
    folder: Path = args.folder
    settings = runtime_settings(args)
    binary: Path = (args.binary or compile_runtime()).resolve()
    if not run(binary, "--version").startswith(b"surety-runtime "):
        raise ImageError(f"{binary} is not `surety-runtime`: give that program, or leave out `--binary`")
    configuration = run(binary, "digest", "--ca", args.ca).decode().strip()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "surety/kernels"
    kernel = initrd.unpack_kernel(args.kernel, cache)
    folder.mkdir(parents=True, exist_ok=True)
    # Those of an earlier image would not admit this one.
    for stale in ["tpm.toml", "snp.toml", "disk.tar.gz"]:
        (folder / stale).unlink(missing_ok=True)
    shutil.copyfile(kernel, folder / "vmlinuz")
    with tempfile.TemporaryDirectory() as root:
        packed = initrd.pack(Path(root), binary, kernel, args.ca, settings, args.dhcp_renewal)
        (folder / "initrd").write_bytes(packed)
        shutil.copy(Path(root, "usr/bin/surety-runtime"), folder / "surety-runtime")
    uki.write_disk(uki.link(folder), folder / "disk.img", uki.GIB if args.host == "gcp" else uki.MIB)
    if args.host == "gcp":
        uki.write_archive_for_gcp(folder / "disk.img", folder / "disk.tar.gz")
    predicted = {
        "format": 1,
        "kernel": kernel.name,
        "configuration": configuration,
        "processes": args.processes,
        "pcrs": uki.predict(folder),
    }
    (folder / "image.json").write_text(json.dumps(predicted, indent=2) + "\n")
    print(
        f"Wrote {folder / 'disk.img'}. Next: boot it once where you trust it, and run `scripts/image profile`."
    )


def runtime_settings(args: argparse.Namespace) -> dict[str, str | int]:
    """The keys of runtime.toml. All of them are measured."""
    settings = {"host": args.host, "platform": args.platform, "workers": args.workers}
    settings |= {"processes": True} if args.processes else {}
    settings |= {"metadata_url": args.metadata_url} if args.metadata_url else {}
    settings |= {"health_listen": f"0.0.0.0:{args.health_port}"} if args.health_port else {}
    ports = [args.health_port]
    for gateway in args.gateway:
        name, _, address = gateway.partition("=")
        url = urlsplit(address)
        if not name or url.scheme != "https" or not url.hostname or url.path not in ("", "/"):
            raise ImageError(f"write `--gateway` like NAME=https://gateway.example.com, not {gateway!r}")
        if (port := url.port or 443) in ports:
            raise ImageError(f"port {port} is in use already: give `{name}` another")
        ports.append(port)
        own: dict[str, str | int] = {"url": address, "listen": f"0.0.0.0:{port}", "attested_tls": True}
        settings |= {f"gateways.{json.dumps(name)}.{key}": value for key, value in own.items()}
    return settings


def compile_runtime() -> Path:
    print("Building surety-runtime.", file=sys.stderr)
    return Path(run(CHECKOUT / "scripts/build-runtime").decode().strip())


def compile_release(package: str, *features: str) -> Path:
    """One package at a time, so that it gets no feature that only another asks for."""
    print(f"Building {package}.", file=sys.stderr)
    flags = ["--locked", "--release", "--package", package, *features]
    flags += ["--message-format", "json-render-diagnostics"]
    messages = run("cargo", "build", *flags, cwd=CHECKOUT).splitlines()
    return Path([it["executable"] for it in map(json.loads, messages) if it.get("executable")][-1])


def profile(args: argparse.Namespace) -> None:
    folder: Path = args.folder
    image = json.loads((folder / "image.json").read_text())
    tenants, processes = args.tenant or ["default"], image.get("processes", False)
    audience = profiles.Audience(tenants, image["configuration"], args.secret, processes)
    if args.trusted_boot is None and args.amdsev is None:
        raise ImageError("give `--trusted-boot` for a TPM's profile, or `--amdsev` for SEV-SNP's")
    if args.trusted_boot is not None:
        verifier: Path = args.verifier or compile_release("surety-verify")
        draft = profiles.draft_from(args.trusted_boot, verifier, args.root)
        enrolled = args.enrol and [index.strip() for index in args.enrol.split(",")]
        write(folder / "tpm.toml", profiles.from_draft(draft, image["pcrs"], enrolled, audience))
    if args.amdsev is None:
        print(
            "No SEV-SNP launch profile: only OVMF's AmdSev build measures the kernel and initrd. Give it as `--amdsev`."
        )
    elif args.minimum_tcb is None:
        raise ImageError("an SEV-SNP profile needs `--minimum-tcb`")
    else:
        named = (it for it in ["genoa", "turin"] if it in args.vcpu_type.lower())
        tcb = f"minimum_tcb.{args.product or next(named, 'milan')} = {{ {args.minimum_tcb} }}"
        text = profiles.for_snp(folder, args.amdsev, args.vcpus, args.vcpu_type, tcb, audience)
        write(folder / "snp.toml", text)


def write(path: Path, text: str) -> None:
    path.write_text(text)
    print(f"Wrote {path}. Install it with `surety broker apply DIR --profile {path}`.")


def oci(args: argparse.Namespace) -> None:
    args.folder.mkdir(parents=True, exist_ok=True)
    broker = args.broker or compile_release("surety", "--features", "tpm")
    files = containers.write(containers.BROKER, broker, args.folder)
    files += containers.write(containers.RUNTIME, args.runtime or compile_runtime(), args.folder)
    (args.folder / "SHA256SUMS").write_text("".join(f"{sbom.sha256_of(it)}  {it.name}\n" for it in files))
    print(f"Wrote {files[0]} and {files[2]}, with their bills of materials and SHA256SUMS.")


def materials(args: argparse.Namespace) -> None:
    print(sbom.describe(args.program, args.binary), end="")


def boot(args: argparse.Namespace) -> None:
    qemu.boot(args.folder / "disk.img", args.settings, args.machine, args.forward, args.clock)


def stop(args: argparse.Namespace) -> None:
    qemu.press_power_button(args.machine)


def seconds(text: str) -> int:
    if not 0 < int(text) < 1 << 32:
        raise ValueError(text)
    return int(text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="scripts/image", description=__doc__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    of_build, of_boot, of_profile = (
        commands.add_parser(action.__name__, help=purpose, description=purpose)
        for action, purpose in [
            (build, "Build the image, and predict its PCRs"),
            (boot, "Boot it under QEMU with OVMF and swtpm, in software emulation"),
            (profile, "Write its platform profiles"),
        ]
    )
    for command, action in [(of_build, build), (of_boot, boot), (of_profile, profile)]:
        command.add_argument("folder", type=Path, help="the image's folder")
        command.set_defaults(action=action)

    of_build.add_argument("--ca", type=Path, required=True, help="the broker's CA, which is measured in")
    of_build.add_argument(
        "--binary", type=Path, help="a `surety-runtime` with the feature `tpm` (default: a release build)"
    )
    of_build.add_argument("--kernel", type=Path, help="a Debian kernel package (default: apt's latest)")
    hosts = ["qemu", "azure", "gcp", "aws"]
    of_build.add_argument(
        "--host", type=str.lower, choices=hosts, default="qemu", help="who gives its settings at boot"
    )
    platforms = ["auto", "tpm", "sev-snp", "azure", "sev-snp-tpm", "tdx", "azure-tdx", "nitro-tpm"]
    of_build.add_argument(
        "--platform", type=str.lower, choices=platforms, default="auto", help="what it attests with"
    )
    of_build.add_argument(
        "--processes", action="store_true", help="let it run process agents, as `contained`"
    )
    of_build.add_argument("--workers", type=int, default=32, help="how many runs compute at once")
    of_build.add_argument(
        "--gateway",
        action="append",
        default=[],
        metavar="NAME=URL",
        help="serve it, with an attested TLS key",
    )
    of_build.add_argument("--health-port", type=int, default=8081, help="0 for none (default: %(default)s)")
    of_build.add_argument(
        "--dhcp-renewal",
        type=seconds,
        default=3600,
        metavar="SECONDS",
        help="renew its address at least this often (default: %(default)s)",
    )
    of_build.add_argument("--metadata-url", help="an address in place of its cloud's metadata service")

    of_boot.add_argument(
        "--settings", type=Path, required=True, help="TOML: `broker`, `tenant`, `enrolment_secret`"
    )
    of_boot.add_argument(
        "--forward", type=int, action="append", default=[], metavar="PORT", help="reach this port on loopback"
    )
    of_boot.add_argument("--clock", default="utc", help="what its clock starts at, like 2020-01-01T00:00:00")
    button = commands.add_parser("stop", help="Press the power button of a machine under QEMU")
    button.set_defaults(action=stop)
    for command in [of_boot, button]:
        command.add_argument("--machine", type=Path, default=Path("machine"), help="where its TPM is kept")

    of_profile.add_argument("--tenant", action="append", help="one that it may serve (default: `default`)")
    of_profile.add_argument("--secret", type=Path, help="a file with the enrolment secret")
    of_profile.add_argument(
        "--trusted-boot", type=Path, help="the console of a boot with `print_evidence = true`"
    )
    of_profile.add_argument(
        "--verifier", type=Path, help="`surety-verify` or `surety` (default: a release build)"
    )
    of_profile.add_argument(
        "--root", type=Path, action="append", default=[], help="the TPM vendor's certificate"
    )
    of_profile.add_argument(
        "--enrol", help="the PCRs to take from that boot (default: 0,2,3,7, and on Azure 2,3,7)"
    )
    of_profile.add_argument("--amdsev", type=Path, help="OVMF's AmdSev build")
    of_profile.add_argument("--vcpus", type=int, default=2, help="as QEMU's `-smp` (default: %(default)s)")
    of_profile.add_argument("--vcpu-type", default="EPYC-v4", help="as QEMU's `-cpu` (default: %(default)s)")
    of_profile.add_argument("--minimum-tcb", help="like 'bootloader = 10, tee = 0, snp = 27, microcode = 88'")
    of_profile.add_argument(
        "--product",
        type=str.lower,
        choices=["milan", "genoa", "turin"],
        help="the processor that the minimum is for (default: that of `--vcpu-type`, or else milan)",
    )

    images = commands.add_parser("oci", help="Build container images of the broker and the runtime")
    images.add_argument("folder", type=Path, help="where to write them")
    images.add_argument(
        "--broker", type=Path, help="a `surety` with the feature `tpm` (default: a release build)"
    )
    images.add_argument("--runtime", type=Path, help="the same of `surety-runtime`")
    images.set_defaults(action=oci)
    bill = commands.add_parser("sbom", help="Print a program's bill of materials, in CycloneDX")
    bill.add_argument("program", choices=sbom.FEATURES)
    bill.add_argument("binary", type=Path, help="its build from this checkout")
    bill.set_defaults(action=materials)
    return top


try:
    arguments = parser().parse_args()
    arguments.action(arguments)
except (ImageError, OSError, ValueError) as error:
    sys.exit(f"error: {error}")
