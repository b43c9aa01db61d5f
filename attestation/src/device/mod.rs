//! Collecting evidence from this machine's own devices. Nothing here ever falls back to a simulator.

#[cfg(feature = "tpm")]
mod cloud;
mod nitro;
mod snp;
mod tdx;
#[cfg(feature = "tpm")]
mod tpm;
#[cfg(not(feature = "tpm"))]
#[path = "no_tpm.rs"]
mod tpm;
mod tsm;

use std::path::Path;

use nitro::NitroTpm;
use serde::Serialize;
use snp::SnpDevice;
use surety_base::{Code, Digest, Platform, Refusal};
use tdx::TdxDevice;
use tpm::Tpm;

use crate::Evidence;
use crate::check::unsupported;
use crate::tpm::Challenge;

const TPM_DEVICE: &str = "/dev/tpmrm0";

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A source of evidence: a device, or a simulator.
pub trait Attester: Send + Sync {
    /// Fresh evidence that covers the hash of `binding`. It may block.
    fn attest(&self, binding: &[u8]) -> Result<Evidence, AttesterError>;

    /// The secret in `challenge`, for evidence that carries an endorsement key. It may block.
    fn activate(&self, _challenge: &Challenge) -> Result<Vec<u8>, AttesterError> {
        Err(AttesterError::new("this machine has no endorsement key"))
    }
}

/// The device could not make evidence.
#[derive(Debug, thiserror::Error)]
#[error("no evidence could be made: {0}")]
pub struct AttesterError(#[source] Box<dyn std::error::Error + Send + Sync>);

impl AttesterError {
    /// Wraps the device's own error.
    pub fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

/// This machine's attestation hardware.
pub struct Device {
    platform: Platform,
    snp: Option<SnpDevice>,
    tdx: Option<TdxDevice>,
    tpm: Option<Tpm>,
    nitro: Option<NitroTpm>,
    metadata_service: Option<String>,
}

/// One thing that a machine may offer.
#[derive(Clone, Debug, Serialize)]
#[doc(hidden)]
pub struct Finding {
    /// What was looked for.
    pub name: &'static str,
    /// Whether it can be used.
    pub present: bool,
    /// What was found, or what is missing and the fix.
    pub detail: String,
}

impl Finding {
    #[doc(hidden)]
    pub fn new(name: &'static str, found: Result<String, String>) -> Self {
        Self { name, present: found.is_ok(), detail: found.unwrap_or_else(|missing| missing) }
    }
}

impl Device {
    /// The devices of `platform`, or without one the most that this machine offers.
    ///
    /// `tcti` is `device:PATH`, `swtpm:…`, `mssim:…` or `tabrmd:…`; by default `/dev/tpmrm0`.
    /// The code is `UnsupportedEvidence` if a TPM is needed and this build lacks the feature `tpm`.
    pub fn open(platform: Option<Platform>, tcti: Option<&str>) -> Result<Self, Refusal> {
        let (snp, tdx) = (SnpDevice::find(), TdxDevice::find());
        let offers_tpm = tcti.is_some() || Path::new(TPM_DEVICE).exists();
        // A trust domain's RTMRs are rooted in Intel, so a hypervisor's vTPM would add nothing.
        let platform = platform.or((tdx.is_ok() && tcti.is_none()).then_some(Platform::Tdx));
        let snp = snp.map_err(|why| match platform {
            None => format!(
                "there is no TPM at {TPM_DEVICE}, which a container must be given, and {why}"
            ),
            Some(_) => why,
        });
        let tpm = match platform {
            Some(Platform::NitroEnclave) => {
                return Err(unsupported(
                    "this build verifies an enclave's documents, and cannot collect them",
                ));
            }
            Some(Platform::SevSnp | Platform::Tdx | Platform::NitroTpm) => None,
            None if !offers_tpm => None,
            _ => Some(Tpm::open(tcti, platform)?),
        };
        let platform =
            platform.or(tpm.as_ref().and_then(Tpm::azure_platform)).unwrap_or(match (&snp, &tpm) {
                (Ok(_), Some(_)) => Platform::SevSnpTpm,
                (Err(_), Some(_)) => Platform::Tpm,
                (_, None) => Platform::SevSnp,
            });
        let missing = |why| {
            Refusal::new(
                Code::Unavailable,
                format!(
                    "{why}; `surety doctor` or `surety-verify doctor` says what this machine offers"
                ),
            )
        };
        let snp = matches!(platform, Platform::SevSnp | Platform::SevSnpTpm)
            .then_some(snp)
            .transpose()
            .map_err(missing)?;
        let tdx = (platform == Platform::Tdx).then_some(tdx).transpose().map_err(missing)?;
        let nitro = (platform == Platform::NitroTpm).then(|| NitroTpm::open(tcti)).transpose()?;
        Ok(Self { platform, snp, tdx, tpm, nitro, metadata_service: None })
    }

    /// Asks this address for Azure's VCEK or TD quote. By default that is Azure's own, for a TPM that is a device, and none for any other.
    #[must_use]
    pub fn with_metadata_service(self, url: &str) -> Self {
        Self { metadata_service: Some(url.trim_end_matches('/').to_owned()), ..self }
    }

    /// The kind of evidence that it makes.
    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// What this machine offers and what is missing. It asks no device for evidence.
    #[doc(hidden)]
    pub fn survey(tcti: Option<&str>) -> Vec<Finding> {
        let tpm = Tpm::open(tcti, None).map_err(|why| why.message);
        let mut findings = vec![
            Finding::new("sev-snp", SnpDevice::find().map(|device| device.to_string())),
            Finding::new("tdx", TdxDevice::find().map(|device| device.to_string())),
            Finding::new("tpm", tpm.as_ref().map(Tpm::to_string).map_err(Clone::clone)),
        ];
        let azure = tpm
            .ok()
            .and_then(|it| it.azure_platform())
            .map(|it| format!("the vTPM holds an HCL report, for `{it}`"));
        findings.push(Finding::new(
            "azure",
            azure.ok_or("no vTPM with an HCL report at NV index 0x01400001".to_owned()),
        ));
        findings
    }
}

impl Attester for Device {
    fn attest(&self, binding: &[u8]) -> Result<Evidence, AttesterError> {
        let mut evidence = Evidence::default();
        if let Some(snp) = &self.snp {
            let (report, certificates) =
                snp.report(crate::report_data(binding)).map_err(AttesterError::new)?;
            (evidence.snp_report, evidence.certificates) = (Some(report), certificates);
        }
        if let Some(tdx) = &self.tdx {
            evidence.tdx =
                Some(tdx.quote(&crate::report_data(binding)).map_err(AttesterError::new)?);
        }
        if let Some(tpm) = &self.tpm {
            let nonce = Digest::of(binding);
            tpm.quote_into(&mut evidence, nonce.as_bytes(), self.metadata_service.as_deref())?;
        }
        if let Some(nitro) = &self.nitro {
            let document = nitro.document(Digest::of(binding).as_bytes());
            evidence.nitro_document = Some(document.map_err(AttesterError::new)?);
        }
        Ok(evidence)
    }

    fn activate(&self, challenge: &Challenge) -> Result<Vec<u8>, AttesterError> {
        self.tpm
            .as_ref()
            .ok_or_else(|| AttesterError::new("this machine has no TPM"))?
            .activate(challenge)
    }
}
