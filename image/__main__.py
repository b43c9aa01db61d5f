"""The measured image, whose only service is Surety's runtime. See docs/image.md."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from . import initrd, profiles, qemu, uki
from .programs import ImageError, run

CHECKOUT = Path(__file__).parent.parent


def build(args: argparse.Namespace) -> None:
    folder: Path = args.folder
    binary: Path = (args.binary or compile_release("surety-runtime", "--features", "tpm")).resolve()
    if not run(binary, "--version").startswith(b"surety-runtime "):
        raise ImageError(f"{binary} is not `surety-runtime`: give that program, or leave out `--binary`")
    configuration = run(binary, "digest", "--ca", args.ca).decode().strip()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "surety/kernels"
    kernel = initrd.unpack_kernel(args.kernel, cache)
    folder.mkdir(parents=True, exist_ok=True)
    # Those of an earlier image would not admit this one.
    for stale in ["tpm.toml", "snp.toml"]:
        (folder / stale).unlink(missing_ok=True)
    shutil.copyfile(kernel, folder / "vmlinuz")
    settings = {"host": args.host, "platform": args.platform, "workers": args.workers}
    settings |= {"processes": True} if args.processes else {}
    with tempfile.TemporaryDirectory() as root:
        (folder / "initrd").write_bytes(initrd.pack(Path(root), binary, kernel, args.ca, settings))
        shutil.copy(Path(root, "usr/bin/surety-runtime"), folder / "surety-runtime")
    uki.write_disk(uki.link(folder), folder / "disk.img")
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
        enrolled = [index.strip() for index in args.enrol.split(",")]
        write(folder / "tpm.toml", profiles.for_tpm(draft, image["pcrs"], enrolled, audience))
    if args.amdsev is None:
        print(
            "No SEV-SNP launch profile: only OVMF's AmdSev build measures the kernel and initrd. Give it as `--amdsev`."
        )
    elif args.minimum_tcb is None:
        raise ImageError("an SEV-SNP profile needs `--minimum-tcb`")
    else:
        text = profiles.for_snp(folder, args.amdsev, args.vcpus, args.vcpu_type, args.minimum_tcb, audience)
        write(folder / "snp.toml", text)


def write(path: Path, text: str) -> None:
    path.write_text(text)
    print(f"Wrote {path}. Install it with `surety broker apply DIR --profile {path}`.")


def boot(args: argparse.Namespace) -> None:
    qemu.boot(args.folder / "disk.img", args.settings, args.machine)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="scripts/image", description=__doc__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    one, two, three = (
        commands.add_parser(action.__name__, help=purpose, description=purpose)
        for action, purpose in [
            (build, "Build the image, and predict its PCRs"),
            (boot, "Boot it under QEMU with OVMF and swtpm, in software emulation"),
            (profile, "Write its platform profiles"),
        ]
    )
    for command, action in [(one, build), (two, boot), (three, profile)]:
        command.add_argument("folder", type=Path, help="the image's folder")
        command.set_defaults(action=action)

    one.add_argument("--ca", type=Path, required=True, help="the broker's CA, which is measured in")
    one.add_argument(
        "--binary", type=Path, help="a `surety-runtime` with the feature `tpm` (default: a release build)"
    )
    one.add_argument("--kernel", type=Path, help="a Debian kernel package (default: apt's latest)")
    hosts = ["qemu", "azure", "gcp", "aws"]
    one.add_argument(
        "--host", type=str.lower, choices=hosts, default="qemu", help="who gives its settings at boot"
    )
    platforms = ["auto", "tpm", "sev-snp", "azure", "sev-snp-tpm"]
    one.add_argument(
        "--platform", type=str.lower, choices=platforms, default="auto", help="what it attests with"
    )
    one.add_argument("--processes", action="store_true", help="let it run process agents, as `contained`")
    one.add_argument("--workers", type=int, default=32, help="how many runs it holds at once")

    two.add_argument(
        "--settings", type=Path, required=True, help="TOML: `broker`, `tenant`, `enrolment_secret`"
    )
    two.add_argument("--machine", type=Path, default=Path("machine"), help="where its TPM is kept")

    three.add_argument("--tenant", action="append", help="one that it may serve (default: `default`)")
    three.add_argument("--secret", type=Path, help="a file with the enrolment secret")
    three.add_argument("--trusted-boot", type=Path, help="the console of a boot with `print_evidence = true`")
    three.add_argument("--verifier", type=Path, help="`surety-verify` or `surety` (default: a release build)")
    three.add_argument("--root", type=Path, action="append", default=[], help="the TPM vendor's certificate")
    three.add_argument(
        "--enrol", default="0,2,3,7", help="the PCRs to take from that boot (default: %(default)s)"
    )
    three.add_argument("--amdsev", type=Path, help="OVMF's AmdSev build")
    three.add_argument("--vcpus", type=int, default=2, help="as QEMU's `-smp` (default: %(default)s)")
    three.add_argument("--vcpu-type", default="EPYC-v4", help="as QEMU's `-cpu` (default: %(default)s)")
    three.add_argument("--minimum-tcb", help="like 'bootloader = 4, tee = 0, snp = 24, microcode = 219'")
    return top


try:
    arguments = parser().parse_args()
    arguments.action(arguments)
except (ImageError, OSError, ValueError) as error:
    sys.exit(f"error: {error}")
