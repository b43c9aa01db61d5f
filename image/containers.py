"""OCI images that hold one program and its libraries, with no shell and no base image."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import libraries, sbom
from .programs import installed, run

USER = "65532:65532"
NO_TIME = "1970-01-01T00:00:00Z"


@dataclass(frozen=True)
class Container:
    name: str
    program: str
    command: tuple[str, ...]
    folder: str


BROKER = Container("surety-broker", "surety", ("broker", "serve"), "/var/lib/surety")
RUNTIME = Container("surety-runtime", "surety-runtime", ("serve",), "/etc/surety")


def write(container: Container, binary: Path, out: Path) -> list[Path]:
    """Returns the image's archive and its bill of materials."""
    archive, materials = out / f"{container.name}.oci.tar", out / f"{container.name}.cdx.json"
    system = libraries.with_tpm(binary) | {installed(libraries.SYSTEM_ROOTS, "ca-certificates")}
    with tempfile.TemporaryDirectory() as scratch:
        root, layer, layout = (Path(scratch, name) for name in ["root", "layer.tar", "layout"])
        program = root / "usr/local/bin" / container.program
        for source, target in {binary: program, **{it: root / it.relative_to("/") for it in system}}.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        run("strip", program)
        materials.write_text(sbom.describe(container.program, program, system))
        for folder in [container.folder, "/usr/share/surety", "/proc", "/sys", "/dev", "/tmp"]:
            (root / folder.lstrip("/")).mkdir(parents=True)
        shutil.copyfile(materials, root / "usr/share/surety/sbom.cdx.json")
        _pack(root, layer)

        image = f"{layout}:{container.name}"
        run("umoci", "init", "--layout", layout)
        run("umoci", "new", "--image", image)
        run("umoci", "raw", "add-layer", "--image", image, "--history.created", NO_TIME, layer)
        settings = [f"--config.cmd={word}" for word in container.command]
        settings += [f"--config.entrypoint=/usr/local/bin/{container.program}", f"--config.user={USER}"]
        settings += [f"--config.workingdir={container.folder}", "--config.env=SURETY_LOG_FORMAT=json"]
        run("umoci", "config", "--image", image, "--no-history", "--created", NO_TIME, *settings)
        run("umoci", "gc", "--layout", layout)
        _pack(layout, archive)
    return [archive, materials]


def _pack(folder: Path, archive: Path) -> None:
    fixed = ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=755"]
    run("tar", "--create", "--file", archive, *fixed, "--directory", folder, ".")
