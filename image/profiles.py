"""The image's platform profiles: one from a trusted boot, and one for SEV-SNP under your own QEMU."""

import json
import re
import tempfile
import tomllib
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from .programs import ImageError, run
from .uki import COMMAND_LINE

# Evidence is a CBOR map whose first key is `format`.
FIRST_LINE = re.compile(rb"a[0-9a-f]66" + b"format".hex().encode())


@dataclass
class Draft:
    """The profile that the verifier drafts from a trusted boot, and all that its evidence states."""

    text: str
    claims: dict[str, Any]


@dataclass
class Audience:
    """What a broker checks beside the evidence."""

    tenants: list[str]
    configuration: str
    secret: Path | None
    processes: bool

    def header(self) -> str:
        lists = f"tenants = {json.dumps(self.tenants)}\nconfigurations = {json.dumps([self.configuration])}\n"
        return lists + ("processes = true\n" if self.processes else "")

    def enrolment(self) -> str | None:
        if self.secret is None:
            return None
        secret = self.secret.read_text(encoding="utf-8-sig").strip()
        if not secret:
            raise ImageError(f"{self.secret} is empty: fill it with `openssl rand -hex 32`")
        return f'enrolment.secrets = ["sha256:{sha256(secret.encode()).hexdigest()}"]'


def draft_from(console: Path, verifier: Path, roots: list[Path]) -> Draft:
    """Verifies the evidence that the latest trusted boot in the log printed."""
    boots: list[bytes] = []
    for line in re.findall(rb"evidence: ([0-9a-f]+)", console.read_bytes()):
        if FIRST_LINE.match(line):
            boots.append(line)
        elif boots:
            boots[-1] += line
    if not boots:
        raise ImageError(
            f"{console} holds no evidence, or only its end: boot with `print_evidence = true`, and save the console"
        )
    if len(boots[-1]) % 2:
        raise ImageError(f"{console} ends in the middle of the evidence: save the console again")
    with tempfile.NamedTemporaryFile() as evidence:
        evidence.write(bytes.fromhex(boots[-1].decode()))
        evidence.flush()
        flags = [word for root in roots for word in ["--root", str(root)]] + ["--emit-profile"]
        # As text first, which says why evidence is refused.
        text = run(verifier, "verify", "evidence", evidence.name, "--nonce", "00", *flags).decode()
        verdict = run(verifier, "verify", "evidence", evidence.name, "--nonce", "00", "--json", *flags)
    return Draft(text, json.loads(verdict)["claims"])


def from_draft(
    draft: Draft, predicted: dict[str, str], enrolled: list[str] | None, audience: Audience
) -> str:
    parsed = tomllib.loads(draft.text)
    head = "".join(draft.text.partition("\n[[tpm.pcrs]]")[0].splitlines(keepends=True)[1:])
    is_azure = parsed["platform"].startswith("azure")
    if enrolment := audience.enrolment():
        if not is_azure and "tpm" in parsed and "roots" not in parsed["tpm"]:
            raise ImageError(
                "this TPM has no certificate, so each one's key must be enrolled: leave out `--secret`"
            )
        head = re.sub(r"^enrolment.*$", enrolment, head, flags=re.MULTILINE)
    elif parsed["enrolment"] == "any":
        raise ImageError("anybody could launch this image: give `--secret`")
    if "tpm" not in parsed:
        # Nothing predicts a trust domain's or a Nitro document's values, so all are the trusted boot's.
        return audience.header() + head
    head += 'event_log = "required"\n' + ("measures_runtime = true\n" if is_azure else "")
    # On Azure, PCR 0 changes with the paravisor, which the processor's evidence covers.
    firmware = enrolled or (["2", "3", "7"] if is_azure else ["0", "2", "3", "7"])
    pcrs = _pcrs(draft.claims.get("pcrs", {}).get("sha256", {}), predicted, firmware)
    return f"{audience.header()}{head}\n[[tpm.pcrs]]\n{pcrs}"


def _pcrs(quoted: dict[str, str], predicted: dict[str, str], enrolled: list[str]) -> str:
    if missing := [index for index in [*enrolled, *predicted] if index not in quoted]:
        raise ImageError(f"the trusted boot quoted no SHA-256 value for PCR {', '.join(missing)}")
    # The firmware's PCRs hold for any image, so the boot may have been of an earlier one.
    if quoted["11"] != predicted["11"] and set(enrolled) & set(predicted):
        raise ImageError("the trusted boot was of another image: enrol only the firmware's PCRs from it")
    for index, value in predicted.items():
        if quoted["11"] == predicted["11"] and quoted[index] != value and index not in enrolled:
            raise ImageError(
                f"this firmware gives PCR {index} another value than predicted: "
                f"if its event log shows a good reason, add {index} to `--enrol`"
            )
    values = {index: f'"{value}" # predicted' for index, value in predicted.items()}
    values |= {index: f'"{quoted[index]}" # from a trusted boot' for index in enrolled}
    return "".join(f"sha256.{index} = {values[index]}\n" for index in sorted(values, key=int))


def for_snp(folder: Path, firmware: Path, vcpus: int, vcpu_type: str, tcb: str, audience: Audience) -> str:
    enrolment = audience.enrolment()
    if enrolment is None:
        raise ImageError("anybody could launch this image: give `--secret`")
    machine = ["--mode", "snp", "--vcpus", str(vcpus), "--vcpu-type", vcpu_type, "--ovmf", str(firmware)]
    boot = ["--kernel", str(folder / "vmlinuz"), "--initrd", str(folder / "initrd"), "--append", COMMAND_LINE]
    # It refuses firmware that has no place for the kernel's hashes, as only the AmdSev build has.
    measurement = run("sev-snp-measure", *machine, *boot).decode().strip()
    return (
        f'format = 1\nplatform = "sev-snp"\n{audience.header()}{enrolment}\n\n[snp]\n'
        f'measurements = ["{measurement}"] # {vcpus} of {vcpu_type}\nmeasures_runtime = true\n'
        f'{tcb}\nalias_check = "required"\nvmpl = 0\nhost_data = "any"\npolicy_may_allow = ["smt"]\n'
        'revocation = "required"\n'
    )
