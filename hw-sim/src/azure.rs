//! What Azure's paravisor keeps in the vTPM.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use surety_attestation::Digest;

use crate::error::Failure;
use crate::keys::Keys;
use crate::snp::Processor;

const HEADER_LENGTH: usize = 32;
const REPORT_LENGTH: usize = 0x4A0;
/// Where a TD report has its report data.
const TD_REPORT_DATA: usize = 128;

#[derive(Clone, Copy)]
pub(crate) enum Paravisor<'a> {
    Snp(&'a Processor),
    Tdx,
}

impl Paravisor<'_> {
    /// For an RSA attestation key.
    pub(crate) fn hcl_report(self, keys: &Keys, modulus: &[u8]) -> Result<Vec<u8>, Failure> {
        let key = format!(
            r#"{{"kid":"HCLAkPub","key_ops":["sign"],"kty":"RSA","e":"AQAB","n":"{}"}}"#,
            BASE64_URL_SAFE_NO_PAD.encode(modulus)
        );
        let json = format!(
            r#"{{"keys":[{key}],"vm-configuration":{{"tpm-enabled":true,"vmUniqueId":"{}"}},"user-data":"{}"}}"#,
            vm_id(keys),
            "0".repeat(128)
        );
        let mut report_data = [0; 64];
        report_data
            .iter_mut()
            .zip(Digest::of(&json).as_bytes())
            .for_each(|(byte, hashed)| *byte = *hashed);
        let (kind, mut report) = match self {
            Self::Snp(processor) => (2, processor.report(&report_data)?),
            // No verifier can check a TD report, so it has only its type and its data.
            Self::Tdx => (4, [[0x81].as_slice(), &[0; TD_REPORT_DATA - 1], &report_data].concat()),
        };
        report.resize(REPORT_LENGTH, 0);
        let words = |words: &[usize]| {
            words.iter().flat_map(|word| (*word as u32).to_le_bytes()).collect::<Vec<_>>()
        };
        let header = words(&[2, HEADER_LENGTH + REPORT_LENGTH + 20 + json.len(), 2, 0, 0, 0, 0]);
        // The data's size and version, the kind of report, SHA-256, and the JSON's length.
        let data = words(&[20 + json.len(), 1, kind, 1, json.len()]);
        Ok([b"HCLA".as_slice(), &header, &report, &data, json.as_bytes(), &[0; 64]].concat())
    }
}

/// What the quote for an HCL report's TD report must hold.
pub(crate) fn td_report_data(hcl_report: &[u8]) -> Option<[u8; 64]> {
    hcl_report.get(HEADER_LENGTH + TD_REPORT_DATA..)?.first_chunk().copied()
}

fn vm_id(keys: &Keys) -> String {
    let mut id = hex::encode_upper(keys.bytes::<16>("VM id"));
    [20, 16, 12, 8].into_iter().for_each(|at| id.insert(at, '-'));
    id
}
