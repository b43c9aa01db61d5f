//! A simulated TPM, in this process or as swtpm, with its vendor.

mod boot;
mod software;
mod swtpm;
mod wire;

use std::path::Path;

use surety_attestation::tpm::{Challenge, public_key_der};
use surety_attestation::{Digest, TpmEvidence};
use x509_cert::ext::pkix::{KeyUsage, KeyUsages};

use crate::Fault;
use crate::azure::Paravisor;
use crate::certificate::{Authority, Draft, SERIAL, key_usage, lifetime};
use crate::error::Failure;
use crate::keys::Keys;
use crate::signer::Signer;
pub(crate) use boot::Boot;
use software::SoftwareTpm;
use swtpm::Swtpm;
use wire::Template;

const AZURE_REPORT: u32 = 0x0140_0001;
const AZURE_KEY: u32 = 0x8100_0003;
const PERSISTENT_EK: u32 = 0x8101_0001;
const RSA_EK_CERTIFICATE: u32 = 0x01C0_0002;
const P384_EK_CERTIFICATE: u32 = 0x01C0_0016;
const RSA_MODULUS_BYTES: usize = 256;

pub(crate) enum Chip {
    Software(Box<SoftwareTpm>),
    Swtpm(Swtpm),
}

pub(crate) struct Tpm {
    pub(crate) chip: Chip,
    template: Template,
    key: Vec<u8>,
    boot: Boot,
    pub(crate) key_id: Digest,
    pub(crate) origin: Origin,
}

/// What ties the attestation key to the machine.
pub(crate) enum Origin {
    HclReport(Vec<u8>),
    Endorsement(Endorsement),
}

pub(crate) struct Endorsement {
    area: Vec<u8>,
    certificate: Vec<u8>,
    pub(crate) root: Vec<u8>,
    pub(crate) revocation_list: Vec<u8>,
    /// Of each EK that the TPM has.
    pub(crate) key_ids: Vec<Digest>,
}

pub(crate) struct Options<'a> {
    pub(crate) swtpm: bool,
    pub(crate) state: Option<&'a Path>,
    pub(crate) azure: Option<Paravisor<'a>>,
    pub(crate) measurement: &'a [u8],
    pub(crate) fault: Option<Fault>,
}

impl Tpm {
    pub(crate) fn new(keys: &Keys, options: Options) -> Result<Self, Failure> {
        let Options { fault, azure, .. } = options;
        let boot = Boot::of(if fault == Some(Fault::WrongPcr) {
            b"another program"
        } else {
            options.measurement
        });
        let restricted = fault != Some(Fault::UnrestrictedAk);
        let template = if azure.is_some() {
            Template::RsaAttestation { restricted }
        } else {
            Template::EccAttestation { restricted }
        };
        let (key, chip) = if options.swtpm {
            let tpm = Swtpm::start(options.state)?;
            tpm.boot(&boot)?;
            (
                if azure.is_some() {
                    tpm.persist(template, AZURE_KEY)?
                } else {
                    tpm.public_area(template)?
                },
                Chip::Swtpm(tpm),
            )
        } else {
            let tpm = SoftwareTpm::new(keys, restricted)?;
            (tpm.key_area.clone(), Chip::Software(tpm.into()))
        };
        let origin = match azure {
            Some(paravisor) => {
                let report = paravisor.hcl_report(
                    keys,
                    key.last_chunk::<RSA_MODULUS_BYTES>().ok_or("the key is not RSA")?,
                )?;
                // As on Azure, nobody knows its password, so only the owner can read it.
                chip.write_nv(AZURE_REPORT, &keys.bytes::<8>("NV password"), &report)?;
                Origin::HclReport(report)
            }
            None => Origin::Endorsement(Endorsement::provision(&chip, keys, fault)?),
        };
        Ok(Self { key_id: Digest::of(public_key_der(&key)?), chip, template, key, boot, origin })
    }

    pub(crate) fn evidence(&self, nonce: &[u8]) -> Result<TpmEvidence, Failure> {
        let mut evidence = TpmEvidence::default();
        (evidence.quote, evidence.signature) = match &self.chip {
            Chip::Software(tpm) => tpm.quote(nonce, &self.boot)?,
            Chip::Swtpm(tpm) => tpm.quote(self.template, nonce)?,
        };
        evidence.key = Some(self.key.clone());
        evidence.pcrs = Some(self.boot.pcrs().concat());
        evidence.event_log = Some(self.boot.log());
        if let Origin::Endorsement(endorsement) = &self.origin {
            evidence.endorsement_key = Some(endorsement.area.clone());
            evidence.certificates = endorsement.certificate.clone();
        }
        Ok(evidence)
    }

    pub(crate) fn activate(&self, challenge: &Challenge) -> Result<Vec<u8>, Failure> {
        match &self.chip {
            Chip::Software(tpm) => tpm.activate(challenge),
            Chip::Swtpm(tpm) => tpm.activate(self.template, challenge),
        }
    }
}

impl Chip {
    fn write_nv(&self, index: u32, password: &[u8], data: &[u8]) -> Result<(), Failure> {
        match self {
            Self::Swtpm(tpm) => tpm.write_nv(index, password, data),
            Self::Software(_) => Ok(()),
        }
    }
}

impl Endorsement {
    /// The simulator itself uses the P-384 key. swtpm also gets the RSA one that most tools look for.
    fn provision(chip: &Chip, keys: &Keys, fault: Option<Fault>) -> Result<Self, Failure> {
        let vendor = Authority::new(keys, Signer::rsa, "TPM-Vendor", None)?;
        let mut key_ids = Vec::new();
        let mut certify = |area: &[u8], usage: KeyUsages, index| {
            let key = public_key_der(area)?;
            key_ids.push(Digest::of(&key));
            let certificate = vendor.issue(Draft {
                serial: SERIAL,
                subject: "EK",
                key: &key,
                extensions: vec![key_usage(KeyUsage(usage.into()))?],
                lifetime: lifetime(fault),
            })?;
            chip.write_nv(index, &[], &certificate).map(|()| certificate)
        };
        let area = match chip {
            Chip::Software(tpm) => tpm.endorsement_area.clone(),
            Chip::Swtpm(tpm) => {
                certify(
                    &tpm.persist(Template::RsaEndorsement, PERSISTENT_EK)?,
                    KeyUsages::KeyEncipherment,
                    RSA_EK_CERTIFICATE,
                )?;
                tpm.public_area(Template::EccEndorsement)?
            }
        };
        let certificate = certify(&area, KeyUsages::KeyAgreement, P384_EK_CERTIFICATE)?;
        let revocation_list = vendor.revocation_list(fault == Some(Fault::RevokedChain))?;
        Ok(Self { area, certificate, root: vendor.certificate, revocation_list, key_ids })
    }
}
