"""A program's bill of materials, in CycloneDX 1.6."""

import json
import re
import tomllib
from collections.abc import Iterable
from hashlib import file_digest
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .programs import CHECKOUT, run

Component = dict[str, Any]
# As `scripts/package` builds each program.
FEATURES = {"surety": "tpm", "surety-runtime": "tpm", "surety-verify": "tpm,sev-guest"}


def sha256_of(file: Path) -> str:
    with file.open("rb") as content:
        return file_digest(content, "sha256").hexdigest()


def describe(package: str, binary: Path, system_files: Iterable[Path] = ()) -> str:
    """`system_files` are those that are shipped with the program. The same inputs give the same text."""
    crates, uses = _crates(package)
    program: Component = crates.pop(0) | {"type": "application", "hashes": _hashes(sha256_of(binary))}
    system = _debian_packages(system_files)
    uses[program["bom-ref"]] |= {it["bom-ref"] for it in system}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": program},
        "components": sorted(crates + system, key=lambda it: it["bom-ref"]),
        "dependencies": [{"ref": ref, "dependsOn": sorted(used)} for ref, used in sorted(uses.items())],
    }
    return json.dumps(document, indent=1) + "\n"


def _crates(package: str) -> tuple[list[Component], dict[str, set[str]]]:
    """`cargo tree` resolves features for one package, where `cargo metadata` would list the whole workspace's crates."""
    choice = ["--locked", "--package", package, "--features", FEATURES[package], "--edges", "normal"]
    tree = run("cargo", "tree", *choice, "--prefix", "depth", "--format", "{p}|{l}|", cwd=CHECKOUT).decode()
    locked = tomllib.loads((CHECKOUT / "Cargo.lock").read_text())["package"]
    checksums = {(it["name"], it["version"]): it.get("checksum") for it in locked}
    crates: dict[str, Component] = {}
    uses: dict[str, set[str]] = {}
    above: list[str] = []
    for depth, name, version, license in re.findall(r"^(\d+)(\S+) v([^ |]+).*\|(.*)\|", tree, re.MULTILINE):
        crate = _component(f"pkg:cargo/{name}@{quote(version)}", name, version)
        # Cargo still takes an older spelling of `OR`.
        crate |= {"licenses": [{"expression": re.sub(" ?/ ?", " OR ", license)}]} if license else {}
        crate |= {"hashes": _hashes(checksum)} if (checksum := checksums[name, version]) else {}
        ref = crate["bom-ref"]
        crates[ref], above = crate, [*above[: int(depth)], ref]
        uses.setdefault(ref, set())
        for parent in above[-2:-1]:
            uses[parent].add(ref)
    return list(crates.values()), uses


def _debian_packages(files: Iterable[Path]) -> list[Component]:
    def owner(file: Path) -> str:
        if file.name == "ca-certificates.crt":
            return "ca-certificates"
        # Debian 12 lists some under /lib, and others under /usr/lib.
        return (
            run("dpkg-query", "--search", "*" + str(file.resolve()).removeprefix("/usr"))
            .decode()
            .split(": ")[0]
        )

    def component(package: str) -> Component:
        shown = run("dpkg-query", "--show", "--showformat", "${Package} ${Version} ${Architecture}", package)
        name, version, architecture = shown.decode().split()
        return _component(f"pkg:deb/debian/{name}@{quote(version)}?arch={architecture}", name, version)

    return [component(package) for package in {owner(file) for file in files}]


def _component(purl: str, name: str, version: str) -> Component:
    return {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl}


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]
