use serde::{Deserialize, Serialize};
use surety_base::{Platform, Refusal};

use crate::azure::HclReport;
use crate::check::{malformed, unsupported, within_limit};
use crate::foreign;
use crate::nitro::RawDocument;
use crate::roots::names_simulator;
use crate::snp::RawReport;
use crate::tdx::RawQuote;
use crate::x509::der_items;

const FORMAT: u32 = 1;
const MAX_EVIDENCE_KIB: usize = 5 << 10;

/// What a machine says about itself, as received. Nothing in it is checked yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Evidence {
    format: u32,
    /// An SEV-SNP `ATTESTATION_REPORT`.
    #[serde(default, with = "serde_bytes")]
    pub snp_report: Option<Vec<u8>>,
    /// Azure's HCL report, which holds an SEV-SNP report, or goes with a TD quote.
    #[serde(default, with = "serde_bytes")]
    pub hcl_report: Option<Vec<u8>>,
    /// The SEV-SNP report's certificates, or those that sign Intel's collateral: in any order, as concatenated DER or a PEM bundle.
    #[serde(default, with = "serde_bytes")]
    pub certificates: Vec<u8>,
    /// Revocation lists for any of the evidence's chains, likewise.
    #[serde(default, with = "serde_bytes")]
    pub revocation_lists: Vec<u8>,
    /// A TPM's quote.
    pub tpm: Option<TpmEvidence>,
    /// An Intel TDX quote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tdx: Option<TdxEvidence>,
    /// The attestation document of a NitroTPM or a Nitro enclave.
    #[serde(default, with = "serde_bytes", skip_serializing_if = "Option::is_none")]
    pub nitro_document: Option<Vec<u8>>,
}

/// A TD quote, and what helps to judge it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TdxEvidence {
    /// Version 4 or 5, with its PCK certificates inside.
    #[serde(with = "serde_bytes")]
    pub quote: Vec<u8>,
    /// The firmware's event log (CCEL).
    #[serde(with = "serde_bytes")]
    pub event_log: Option<Vec<u8>>,
    /// Intel's signed JSON for the platform's model.
    #[serde(with = "serde_bytes")]
    pub tcb_info: Option<Vec<u8>>,
    /// Intel's signed JSON for the quoting enclave.
    #[serde(with = "serde_bytes")]
    pub qe_identity: Option<Vec<u8>>,
}

/// A quote, and what helps to judge it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TpmEvidence {
    /// `TPMS_ATTEST`.
    #[serde(with = "serde_bytes")]
    pub quote: Vec<u8>,
    /// `TPMT_SIGNATURE`, or the bare signature.
    #[serde(with = "serde_bytes")]
    pub signature: Vec<u8>,
    /// The attestation key (AK): `TPMT_PUBLIC`, `TPM2B_PUBLIC`, PEM or DER. An HCL report has its own.
    #[serde(with = "serde_bytes")]
    pub key: Option<Vec<u8>>,
    /// The quoted PCRs: JSON, either of `tpm2_quote`'s files, or the values alone in the quote's order.
    #[serde(with = "serde_bytes")]
    pub pcrs: Option<Vec<u8>>,
    /// The firmware's binary event log.
    #[serde(with = "serde_bytes")]
    pub event_log: Option<Vec<u8>>,
    /// The endorsement key (EK), as `TPMT_PUBLIC`.
    #[serde(with = "serde_bytes")]
    pub endorsement_key: Option<Vec<u8>>,
    /// The AK's or the EK's certificate with its intermediates, in any order.
    #[serde(with = "serde_bytes")]
    pub certificates: Vec<u8>,
}

impl Default for Evidence {
    fn default() -> Self {
        let (snp_report, hcl_report, certificates, revocation_lists, tpm) = Default::default();
        let (tdx, nitro_document) = Default::default();
        Self {
            format: FORMAT,
            snp_report,
            hcl_report,
            certificates,
            revocation_lists,
            tpm,
            tdx,
            nitro_document,
        }
    }
}

impl Evidence {
    /// The platform that its parts make up.
    pub fn platform(&self) -> Result<Platform, Refusal> {
        match (&self.snp_report, &self.hcl_report, &self.tpm, &self.tdx, &self.nitro_document) {
            (Some(_), None, None, None, None) => Ok(Platform::SevSnp),
            (Some(_), None, Some(_), None, None) => Ok(Platform::SevSnpTpm),
            (None, Some(_), _, None, None) => Ok(Platform::Azure),
            (None, Some(_), _, Some(_), None) => Ok(Platform::AzureTdx),
            (None, None, Some(_), None, None) => Ok(Platform::Tpm),
            (None, None, None, Some(_), None) => Ok(Platform::Tdx),
            (None, None, None, None, Some(file)) => Ok(RawDocument::parse(file)?.claims.platform()),
            _ => Err(malformed("it has no report, quote or document, or those of two platforms")),
        }
    }

    /// The form in which evidence travels and is stored.
    pub fn to_cbor(&self) -> Result<Vec<u8>, Refusal> {
        serde_cbor::to_vec(self).map_err(not_ours)
    }

    /// Reads what [`Self::to_cbor`] wrote, up to 5 MiB.
    pub fn from_cbor(bytes: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        within_limit("the evidence", bytes, MAX_EVIDENCE_KIB)?;
        foreign::refuse(bytes)?;
        let Header { format } = serde_cbor::from_slice(bytes).map_err(not_ours)?;
        if format != FORMAT {
            return Err(unsupported(format!(
                "this build reads evidence format {FORMAT}, not {format}"
            )));
        }
        serde_cbor::from_slice(bytes).map_err(not_ours)
    }

    /// The SEV-SNP report, alone or inside the HCL report, if it has the right length.
    pub(crate) fn raw_report(&self) -> Option<RawReport<'_>> {
        let inside = || HclReport::parse(self.hcl_report.as_ref()?).ok()?.snp_report;
        RawReport::new(self.snp_report.as_deref().or_else(inside)?).ok()
    }

    /// Whether a certificate carries the name of Surety's simulators. This only ever lowers trust.
    #[doc(hidden)]
    pub fn names_simulator(&self) -> bool {
        let bundles =
            [&self.certificates].into_iter().chain(self.tpm.iter().map(|tpm| &tpm.certificates));
        let quote = self.tdx.as_ref().and_then(|tdx| RawQuote::parse(&tdx.quote).ok());
        let document = self.nitro_document.as_ref().and_then(|file| RawDocument::parse(file).ok());
        bundles
            .flat_map(|bundle| der_items(bundle).unwrap_or_default())
            .chain(quote.into_iter().flat_map(|quote| quote.certificates))
            .chain(document.into_iter().flat_map(|document| document.certificates))
            .any(|der| names_simulator(&der))
    }
}

/// The binding of `surety attest --nonce`. Its label is not the handshake's, so it can never obtain an identity.
pub fn nonce_binding(nonce: &[u8]) -> Vec<u8> {
    surety_base::join_fields(&[b"surety evidence binding v1", nonce])
}

fn not_ours(error: serde_cbor::Error) -> Refusal {
    malformed(format!(
        "the evidence is not Surety's CBOR: {}",
        surety_base::excerpt(&error.to_string(), 200)
    ))
}
