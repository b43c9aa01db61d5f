use surety_attestation::tpm::Challenge;
use surety_attestation::{
    Attester, AttesterError, Digest, Evidence, Platform, report_data, to_pem,
};

use crate::error::Failure;
use crate::nitro::Nitro;
use crate::snp::Processor;
use crate::tdx::TrustDomain;
use crate::tpm::{Chip, Endorsement, Origin, Tpm};
use crate::{Builder, Fault, SimulatorError};

/// A simulated machine. Dropping it stops its swtpm, if it has one.
pub struct Simulator {
    pub(crate) platform: Platform,
    pub(crate) measurement: [u8; 48],
    pub(crate) processor: Option<Processor>,
    pub(crate) trust_domain: Option<TrustDomain>,
    pub(crate) nitro: Option<Nitro>,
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
            .chain(self.trust_domain.iter().map(|it| &it.intel.root))
            .chain(self.nitro.iter().map(|it| &it.root))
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

    /// An edited SEV-SNP report or TD quote, signed again by the machine: for a fault that has no name here.
    pub fn sign_report(&self, report: &[u8]) -> Result<Vec<u8>, SimulatorError> {
        match (&self.processor, &self.trust_domain) {
            (Some(processor), _) => Ok(processor.sign(report)?),
            (_, Some(trust_domain)) => Ok(trust_domain.sign(report)?),
            _ => Err(Failure::from("it has no SEV-SNP processor and no trust domain").into()),
        }
    }

    /// An edited TCB info or enclave identity, signed again by its vendor.
    pub fn sign_collateral(&self, document: &[u8]) -> Result<Vec<u8>, SimulatorError> {
        let sign = || {
            let members: serde_json::Map<_, _> = serde_json::from_slice(document)?;
            let (name, body) =
                members.iter().find(|it| it.0 != "signature").ok_or("it is empty")?;
            self.trust_domain.as_ref().ok_or("it has no trust domain")?.intel.sign(name, body)
        };
        Ok(sign()?)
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
        if let Some(nitro) = &self.nitro {
            evidence.nitro_document = Some(nitro.document(Digest::of(binding).as_bytes())?);
        }
        if let Some(trust_domain @ TrustDomain { intel, .. }) = &self.trust_domain {
            let of_paravisor =
                evidence.hcl_report.as_deref().and_then(crate::azure::td_report_data);
            let tdx = evidence
                .tdx
                .insert(trust_domain.evidence(&of_paravisor.unwrap_or(report_data(binding)))?);
            if self.sends_certificates {
                (tdx.tcb_info, tdx.qe_identity) =
                    (Some(intel.tcb_info()?), Some(intel.qe_identity()?));
                evidence.certificates = intel.signer.clone();
                evidence.revocation_lists = [intel.root_list.as_slice(), &intel.pck_list].concat();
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
