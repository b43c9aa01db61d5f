//! Is the evidence genuine?

use surety_base::binding::Binding;
use surety_base::{Bytes, Code, Digest, Platform, Refusal, Timestamp};

use crate::azure::{HclReport, RuntimeData};
use crate::check::{Checks, Outcome, malformed};
use crate::roots::Root;
use crate::snp::{self, Report};
use crate::tpm::{self, Activated, Quote};
use crate::{Evidence, Roots, nitro, tdx};

/// Evidence whose signatures and certificates all hold. Only verifying makes one.
///
/// It says nothing of whether the machine is acceptable or the evidence fresh.
/// For a quote alone it does not even say that the key is a TPM's: a profile decides that.
#[derive(Clone, Debug)]
pub struct Genuine {
    pub(crate) platform: Platform,
    pub(crate) snp: Option<(Report, Root)>,
    pub(crate) tdx: Option<(tdx::Report, Root)>,
    pub(crate) nitro: Option<(nitro::Document, Root)>,
    pub(crate) azure: Option<RuntimeData>,
    pub(crate) quote: Option<Quote>,
    pub(crate) activated: bool,
    pub(crate) at: Timestamp,
    pub(crate) snp_revocation_checked: bool,
    pub(crate) tdx_revocation_checked: bool,
    pub(crate) tpm_revocation_checked: bool,
    names_simulator: bool,
}

impl Genuine {
    /// The kind of machine.
    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// The signed SEV-SNP report, when the evidence has one.
    pub fn snp_report(&self) -> Option<&Report> {
        self.snp.as_ref().map(|(report, _)| report)
    }

    /// What the TD quote says, when the evidence has one.
    pub fn td_report(&self) -> Option<&tdx::Report> {
        self.tdx.as_ref().map(|(report, _)| report)
    }

    /// The signed Nitro document, when the evidence has one.
    pub fn nitro_document(&self) -> Option<&nitro::Document> {
        self.nitro.as_ref().map(|(document, _)| document)
    }

    /// The TPM's signed quote, when the evidence has one.
    pub fn quote(&self) -> Option<&Quote> {
        self.quote.as_ref()
    }

    /// Whether every part that the machine signs afresh covers `binding`.
    pub fn covers(&self, binding: &[u8]) -> bool {
        let in_report = self.report_data().is_some_and(|it| *it == crate::report_data(binding));
        let nonce = self.quote().map(Quote::nonce).or_else(|| self.nitro_document()?.nonce());
        let in_quote = nonce.is_some_and(|it| it == Digest::of(binding).as_bytes());
        match self.platform {
            Platform::SevSnp | Platform::Tdx => in_report,
            Platform::Tpm
            | Platform::Azure
            | Platform::AzureTdx
            | Platform::NitroTpm
            | Platform::NitroEnclave => in_quote,
            _ => in_report && in_quote,
        }
    }

    /// That the evidence covers a runtime's binding, and that each key in it has signed it.
    #[doc(hidden)]
    pub fn check_binding(&self, binding: &Binding, signatures: &[Bytes]) -> Result<(), Refusal> {
        let encoded = binding.encode();
        if !self.covers(&encoded) {
            let message =
                "the signed evidence does not cover this nonce, configuration, digests and keys";
            return Err(Refusal::new(Code::BindingMismatch, message));
        }
        let mut proofs = binding.subjects.iter().zip(signatures);
        if signatures.len() != binding.subjects.len()
            || !proofs.all(|(subject, signature)| subject.key.verifies(&encoded, signature))
        {
            return Err(Refusal::new(Code::KeyNotProven, "a key in the binding did not sign it"));
        }
        Ok(())
    }

    /// Adds the proof that the quote's key is in the endorsement key's TPM. A proof for other keys adds nothing.
    #[must_use]
    pub fn with_activation(mut self, activated: &Activated) -> Self {
        self.activated |= self.quote().is_some_and(|quote| activated.is_for(quote));
        self
    }

    /// Whether a chain ends at a simulator's root, or names one.
    pub fn is_simulated(&self) -> bool {
        self.names_simulator || self.vendors_root().is_some_and(|root| !root.is_built_in)
    }

    /// Whether a processor or AWS signed it. Anyone can make a key, and sign a TPM's quote with that.
    #[doc(hidden)]
    pub fn is_vendor_signed(&self) -> bool {
        self.vendors_root().is_some()
    }

    pub(crate) fn vendors_root(&self) -> Option<&Root> {
        (self.snp.as_ref().map(|(_, root)| root))
            .or(self.tdx.as_ref().map(|(_, root)| root))
            .or(self.nitro.as_ref().map(|(_, root)| root))
    }

    pub(crate) fn report_data(&self) -> Option<&[u8; 64]> {
        self.snp_report()
            .map(Report::report_data)
            .or(self.td_report().map(tdx::Report::report_data))
    }

    pub(crate) fn launch_measurement(&self) -> Option<&[u8; 48]> {
        self.snp_report().map(Report::measurement).or(self.td_report().map(tdx::Report::mrtd))
    }

    pub(crate) fn chip_id(&self) -> Option<&[u8]> {
        self.snp_report()
            .and_then(Report::chip_id)
            .or(self.td_report().map(|it| it.pck.ppid.as_slice()))
    }

    pub(crate) fn vm_id(&self) -> Option<&str> {
        self.azure
            .as_ref()
            .and_then(RuntimeData::vm_id)
            .or_else(|| self.nitro_document()?.instance())
    }
}

/// Checks the evidence's signatures, and its certificates against `roots` at time `at`.
///
/// The evidence's revocation lists are consulted, and none is required. The
/// code is `Unavailable` when a certificate is missing, which proves nothing either way.
pub fn verify(evidence: &Evidence, roots: &Roots, at: Timestamp) -> Result<Genuine, Refusal> {
    let mut checks = Checks::default();
    let genuine = examine(evidence, roots, at, &mut checks);
    genuine
        .ok_or_else(|| checks.refusal().unwrap_or_else(|| malformed("the evidence is incomplete")))
}

pub(crate) fn examine(
    evidence: &Evidence,
    roots: &Roots,
    at: Timestamp,
    checks: &mut Checks,
) -> Option<Genuine> {
    let platform = evidence.platform().map(|platform| (platform, platform.to_string()));
    let platform = checks.attempt("format", "evidence of one platform", platform)?;
    let hcl = match &evidence.hcl_report {
        Some(bytes) => {
            let parsed = HclReport::parse(bytes)
                .and_then(|hcl| hcl.check_td_quote(evidence.tdx.is_some()))
                .map(|hcl| (hcl, "a report and its runtime data".to_owned()));
            Some(checks.attempt("azure.format", "an HCL report", parsed)?)
        }
        None => None,
    };
    let report = hcl.as_ref().and_then(|hcl| hcl.snp_report).or(evidence.snp_report.as_deref());
    let lists = &evidence.revocation_lists;
    let snp =
        report.map(|report| snp::examine(report, &evidence.certificates, lists, roots, at, checks));
    let tdx = evidence.tdx.as_ref().map(|it| tdx::examine(it, evidence, roots, at, checks));
    let nitro =
        evidence.nitro_document.as_ref().map(|it| nitro::examine(it, lists, roots, at, checks));
    let azure = match (&hcl, &snp) {
        (None, _) => None,
        (Some(hcl), None) => Some(hcl.examine(tdx.as_ref()?.as_ref()?.0.report_data(), checks)?),
        (Some(hcl), Some(snp)) => {
            let (report, _) = snp.as_ref()?;
            // The guest itself runs at a higher VMPL, from where it could ask for a report over any JSON.
            let (vmpl, expected) = (report.vmpl(), "0, the paravisor's");
            checks.require("azure.vmpl", vmpl == 0, Code::GuestPolicy, expected, vmpl);
            Some(hcl.examine(report.report_data(), checks)?)
        }
    };
    let vouched = azure.as_ref().map(|data| &data.key);
    let quote =
        evidence.tpm.as_ref().map(|tpm| tpm::examine(tpm, vouched, lists, roots, at, checks));
    if checks.refusal().is_some() {
        return None;
    }
    let passed = |name| checks.outcome(name) == Some(Outcome::Passed);
    Some(Genuine {
        platform,
        snp: snp.map_or(Some(None), |found| found.map(Some))?,
        tdx: tdx.map_or(Some(None), |found| found.map(Some))?,
        nitro: nitro.map_or(Some(None), |found| found.map(Some))?,
        quote: quote.map_or(Some(None), |found| found.map(Some))?,
        azure,
        activated: false,
        at,
        snp_revocation_checked: passed("snp.revocation"),
        tdx_revocation_checked: passed("tdx.revocation"),
        tpm_revocation_checked: passed("tpm.revocation"),
        names_simulator: evidence.names_simulator(),
    })
}
