//! Azure's HCL report: JSON that an SEV-SNP report or a TD quote vouches for, which holds the vTPM's key.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::Value;
use surety_base::{Code, Refusal};

use crate::check::{Checks, malformed, unsupported, within_limit};
use crate::foreign;
use crate::key::PublicKey;
use crate::reader::Reader;
use crate::snp::{IdBlock, REPORT_LENGTH};
use crate::tpm::Hash;

const SNP_REPORT: u32 = 2;
const TDX_REPORT: u32 = 4;

/// The lowest version in evidence that was published after the fix for CVE-2025-49707. Microsoft names no version.
pub(crate) const FIRST_FIXED_VERSION: u32 = 10;
/// It has signed all such firmware that has been seen.
const ID_KEY: &str = "942fd93ebde6ea7a96efadeafc60f1c6b3d10e703b1dafd7555b92f7f3d32d0e006767648cba5b102af3d65756af4177";

/// On Genoa, Azure adds 0x10000 to the guest SVN.
pub(crate) fn firmware_version(guest_svn: u32) -> u32 {
    guest_svn & 0xFFFF
}

impl IdBlock {
    pub(crate) fn has_azures_key(&self) -> bool {
        hex::encode(self.key_digest) == ID_KEY
    }

    /// Before the fix, a VM's administrator could replace the attestation key, and so sign any PCRs.
    pub(crate) fn protects_azures_attestation_key(&self) -> bool {
        firmware_version(self.guest_svn) >= FIRST_FIXED_VERSION
    }
}

pub(crate) struct HclReport<'a> {
    /// On Intel TDX there is a TD report in its place, which only its own machine can check.
    pub(crate) snp_report: Option<&'a [u8]>,
    /// That TD report, with padding, or the SEV-SNP report again.
    #[cfg(feature = "tpm")]
    pub(crate) hardware_report: &'a [u8],
    /// At its stated length, without the padding after it.
    runtime_data: &'a [u8],
    hash: Hash,
}

/// What the paravisor states, once the report is known to cover it.
#[derive(Clone, Debug)]
pub(crate) struct RuntimeData {
    pub(crate) key: PublicKey,
    pub(crate) user_data: Vec<u8>,
    pub(crate) vm_configuration: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    keys: Vec<Value>,
    #[serde(default)]
    vm_configuration: Value,
    #[serde(default, with = "hex")]
    user_data: Vec<u8>,
}

impl RuntimeData {
    pub(crate) fn vm_id(&self) -> Option<&str> {
        self.vm_configuration.get("vmUniqueId")?.as_str()
    }
}

impl<'a> HclReport<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        within_limit("the HCL report", bytes, 64)?;
        foreign::refuse(bytes)?;
        let mut reader = Reader::new("the HCL report", bytes);
        if !reader.take(32)?.starts_with(b"HCLA") {
            return Err(malformed(
                "it does not start with `HCLA`: read it from the vTPM's NV index 0x01400001",
            ));
        }
        let report = reader.take(REPORT_LENGTH)?;
        let (_size, version, kind, hash) =
            (reader.u32()?, reader.u32()?, reader.u32()?, reader.u32()?);
        let hash = match (version, kind, hash) {
            (1, SNP_REPORT | TDX_REPORT, 1) => Hash::Sha256,
            (1, SNP_REPORT | TDX_REPORT, 2) => Hash::Sha384,
            (1, SNP_REPORT | TDX_REPORT, 3) => Hash::Sha512,
            _ => {
                return Err(unsupported(format!(
                    "HCL data of version {version}, report type {kind} and hash type {hash}"
                )));
            }
        };
        let snp_report = (kind == SNP_REPORT).then_some(report);
        Ok(Self {
            snp_report,
            #[cfg(feature = "tpm")]
            hardware_report: report,
            runtime_data: reader.sized()?,
            hash,
        })
    }

    /// Refuses one that lacks its TD quote, or has one that it has no use for.
    pub(crate) fn check_td_quote(self, has_td_quote: bool) -> Result<Self, Refusal> {
        match (self.snp_report.is_some(), has_td_quote) {
            (false, false) => {
                Err(malformed("it is from Intel TDX: add its TD quote, with `--td-quote`"))
            }
            (true, true) => Err(malformed("it is from SEV-SNP: leave the TD quote out")),
            _ => Ok(self),
        }
    }

    /// `report_data` is what the processor has signed.
    pub(crate) fn examine(
        &self,
        report_data: &[u8; 64],
        checks: &mut Checks,
    ) -> Option<RuntimeData> {
        let mut hash = self.hash.of(self.runtime_data);
        hash.resize(64, 0);
        let covered = hash == report_data;
        checks
            .require(
                "azure.runtime_data",
                covered,
                Code::BindingMismatch,
                hex::encode(report_data),
                hex::encode(hash),
            )
            .then(|| {
                checks.attempt(
                    "azure.key",
                    "an RSA key `HCLAkPub`",
                    self.read().map(|data| (data, "that key".to_owned())),
                )
            })?
    }

    pub(crate) fn read(&self) -> Result<RuntimeData, Refusal> {
        let document: Document = serde_json::from_slice(self.runtime_data).map_err(malformed)?;
        let key =
            document.keys.iter().find(|key| key.get("kid").is_some_and(|id| id == "HCLAkPub"));
        let number = |name| {
            BASE64_URL_SAFE_NO_PAD.decode(key?.get(name)?.as_str()?.trim_end_matches('=')).ok()
        };
        let (modulus, exponent) =
            number("n").zip(number("e")).ok_or_else(|| malformed("no such key"))?;
        let Document { user_data, vm_configuration, .. } = document;
        Ok(RuntimeData { key: PublicKey::rsa(&modulus, &exponent), user_data, vm_configuration })
    }
}
