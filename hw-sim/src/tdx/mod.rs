//! A trust domain on an Intel platform, whose quoting enclave signs version 4 quotes.

mod intel;

use surety_attestation::{Digest, TdxEvidence, to_pem};

use crate::Fault;
use crate::error::Failure;
use crate::keys::Keys;
use crate::signer::Signer;
use crate::tpm::Boot;
use intel::{ENCLAVE_SIGNER, ENCLAVE_SVN, TEE_TCB_SVN};
pub(crate) use intel::{FMSPC, Intel};

const INTEL_ENCLAVE: u128 = 0x939a7233_f79c_4ca9_940a_0db3957f0607;
const SEPT_VE_DISABLE: u64 = 1 << 28;
const DEBUG: u64 = 1;
const XFAM: u64 = 0x6_02E7;
/// The header and the body.
const SIGNED_LENGTH: usize = 48 + 584;
/// As on GCP, a quote is padded and so is its event log.
const PADDED_QUOTE: usize = 8000;
const PADDED_LOG: usize = 4096;

pub(crate) struct TrustDomain {
    pub(crate) intel: Intel,
    attributes: u64,
    measurement: [u8; 48],
    /// `None` under Azure's paravisor, which extends no RTMR.
    boot: Option<Boot>,
    attestation_key: Signer,
    /// The attestation key's coordinates, and all that vouches for it.
    certification: Vec<u8>,
}

impl TrustDomain {
    pub(crate) fn new(
        keys: &Keys,
        measurement: [u8; 48],
        fault: Option<Fault>,
        is_azure: bool,
    ) -> Result<Self, Failure> {
        let (platform_key, attestation_key) =
            (Signer::p256(keys, "PCK")?, Signer::p256(keys, "TD AK")?);
        let intel = Intel::new(keys, &platform_key, fault)?;
        let public = attestation_key.public_key()?;
        let coordinates = public.last_chunk::<64>().ok_or("the key is not P-256")?;
        let authentication_data: Vec<u8> = (0..32).collect();
        let report = enclave_report(Digest::of([coordinates, &*authentication_data].concat()));
        let chain: String = intel.pck_chain.iter().map(|der| to_pem("CERTIFICATE", der)).collect();
        let of_enclave = [
            &*report,
            &platform_key.sign(&report)?,
            &32u16.to_le_bytes(),
            &authentication_data,
            &certification_data(5, (chain + "\0").as_bytes()),
        ];
        let certification = [coordinates, &*certification_data(6, &of_enclave.concat())].concat();
        let program: &[u8] =
            if fault == Some(Fault::WrongPcr) { b"another program" } else { &measurement };
        Ok(Self {
            intel,
            attributes: SEPT_VE_DISABLE | if fault == Some(Fault::Debug) { DEBUG } else { 0 },
            measurement,
            boot: (!is_azure).then(|| Boot::of_trust_domain(program)),
            attestation_key,
            certification,
        })
    }

    pub(crate) fn evidence(&self, report_data: &[u8; 64]) -> Result<TdxEvidence, Failure> {
        let header: [&[u8]; 3] =
            [&[4, 0, 2, 0, 0x81, 0, 0, 0, 0, 0, 0, 0], &INTEL_ENCLAVE.to_be_bytes(), &[0; 20]];
        let body: [&[u8]; 9] = [
            &TEE_TCB_SVN,
            &[0x5E; 48], // MRSEAM
            &[0; 56],    // MRSIGNERSEAM and SEAMATTRIBUTES
            &self.attributes.to_le_bytes(),
            &XFAM.to_le_bytes(),
            &self.measurement,
            &[0; 144], // MRCONFIGID, MROWNER and MROWNERCONFIG
            &self.boot.as_ref().map_or(vec![0; 192], |boot| boot.rtmrs().concat()),
            report_data,
        ];
        let mut evidence = TdxEvidence::default();
        evidence.quote = self.sign(&[header.concat(), body.concat()].concat())?;
        evidence.event_log = self.boot.as_ref().map(|boot| {
            let mut log = boot.log();
            log.resize(PADDED_LOG, 0xFF);
            log
        });
        Ok(evidence)
    }

    pub(crate) fn sign(&self, fields: &[u8]) -> Result<Vec<u8>, Failure> {
        // Version 5 puts its body's type and size before that.
        let length = match (fields.first(), fields.get(50..52)) {
            (Some(5), Some(&[low, high])) => 54 + usize::from(u16::from_le_bytes([low, high])),
            _ => SIGNED_LENGTH,
        };
        let signed = fields.get(..length).ok_or("the quote is too short")?;
        let data = [self.attestation_key.sign(signed)?, self.certification.clone()].concat();
        let mut quote = [signed, &(data.len() as u32).to_le_bytes(), &data].concat();
        quote.resize(quote.len().max(PADDED_QUOTE), 0);
        Ok(quote)
    }
}

fn enclave_report(key_hash: Digest) -> Vec<u8> {
    let fields: [(usize, &[u8]); 5] = [
        (48, &[0x15]), // ATTRIBUTES: initialised, 64-bit, and able to get the provisioning key
        (128, &ENCLAVE_SIGNER),
        (256, &2u16.to_le_bytes()), // ISVPRODID
        (258, &ENCLAVE_SVN.to_le_bytes()),
        (320, key_hash.as_bytes()),
    ];
    crate::layout::at_offsets(&fields, 384)
}

fn certification_data(kind: u16, data: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes(), (data.len() as u32).to_le_bytes().as_slice(), data].concat()
}
