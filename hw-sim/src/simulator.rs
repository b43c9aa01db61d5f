use surety_attestation::tpm::Challenge;
use surety_attestation::{
    Attester, AttesterError, Digest, Evidence, Platform, report_data, to_pem,
};

use crate::error::Failure;
use crate::snp::Processor;
use crate::tpm::{Chip, Endorsement, Origin, Tpm};
use crate::{Builder, Fault, SimulatorError};

/// A simulated machine. Dropping it stops its swtpm, if it has one.
pub struct Simulator {
    pub(crate) platform: Platform,
    pub(crate) measurement: [u8; 48],
    pub(crate) processor: Option<Processor>,
    pub(crate) tpm: Option<Tpm>,
    pub(crate) fault: Option<Fault>,
    pub(crate) sends_certificates: bool,
}

impl Simulator {
    /// Starts to describe a machine of this platform.
    pub fn builder(platform: Platform) -> Builder {
        Builder::new(platform)
    }

    /// Its launch measurement.
    pub fn measurement(&self) -> [u8; 48] {
        self.measurement
    }

    /// Its vendors' roots, as a PEM bundle.
    pub fn roots(&self) -> String {
        let roots = self
            .processor
            .iter()
            .map(|processor| &processor.root)
            .chain(self.endorsement().map(|it| &it.root));
        roots.map(|der| to_pem("CERTIFICATE", der)).collect()
    }

    /// How tpm2-tools and the TSS reach its swtpm.
    pub fn tcti(&self) -> Option<String> {
        match &self.tpm.as_ref()?.chip {
            Chip::Swtpm(tpm) => Some(tpm.tcti()),
            Chip::Software(_) => None,
        }
    }

    /// An edited report, signed again by the chip: for a fault that has no name here.
    pub fn sign_report(&self, report: &[u8]) -> Result<Vec<u8>, SimulatorError> {
        Ok(self
            .processor
            .as_ref()
            .ok_or(Failure::from("it has no SEV-SNP processor"))?
            .sign(report)?)
    }

    /// The `TPMT_SIGNATURE` of an edited quote. swtpm, like a real TPM, would refuse.
    pub fn sign_quote(&self, quote: &[u8]) -> Result<Vec<u8>, SimulatorError> {
        match self.tpm.as_ref().map(|tpm| &tpm.chip) {
            Some(Chip::Software(tpm)) => Ok(tpm.sign(quote)?),
            _ => Err(Failure::from("it has no TPM in this process").into()),
        }
    }

    pub(crate) fn endorsement(&self) -> Option<&Endorsement> {
        match &self.tpm.as_ref()?.origin {
            Origin::Endorsement(endorsement) => Some(endorsement),
            Origin::HclReport(_) => None,
        }
    }

    fn evidence(&self, binding: &[u8]) -> Result<Evidence, Failure> {
        let binding =
            if self.fault == Some(Fault::StaleNonce) { b"an earlier request" } else { binding };
        let mut evidence = Evidence::default();
        if let Some(tpm) = &self.tpm {
            evidence.tpm = Some(tpm.evidence(Digest::of(binding).as_bytes())?);
            match &tpm.origin {
                Origin::HclReport(report) => evidence.hcl_report = Some(report.clone()),
                Origin::Endorsement(endorsement) => {
                    evidence.revocation_lists.extend(&endorsement.revocation_list)
                }
            }
        }
        let Some(processor) = &self.processor else { return Ok(evidence) };
        if evidence.hcl_report.is_none() {
            evidence.snp_report = Some(processor.report(&report_data(binding))?);
        }
        if self.sends_certificates {
            evidence.certificates =
                [processor.vcek.as_slice(), &processor.signer, &processor.root].concat();
            evidence.revocation_lists.extend(&processor.revocation_list);
        }
        Ok(evidence)
    }
}

impl Attester for Simulator {
    fn attest(&self, binding: &[u8]) -> Result<Evidence, AttesterError> {
        self.evidence(binding).map_err(AttesterError::new)
    }

    fn activate(&self, challenge: &Challenge) -> Result<Vec<u8>, AttesterError> {
        let tpm = self.tpm.as_ref().ok_or_else(|| AttesterError::new("it has no TPM"))?;
        tpm.activate(challenge).map_err(AttesterError::new)
    }
}
