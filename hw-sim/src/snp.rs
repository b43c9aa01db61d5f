//! A Milan processor that signs version 3 reports, and its vendor.

use aws_lc_rs::agreement::{ECDH_P384, PrivateKey};
use aws_lc_rs::encoding::{AsDer, PublicKeyX509Der};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use x509_cert::der::Encode;
use x509_cert::der::asn1::Ia5StringRef;
use x509_cert::ext::Extension;

use crate::Fault;
use crate::certificate::{Authority, Draft, extension, lifetime};
use crate::error::Failure;
use crate::keys::Keys;
use crate::signer::Signer;

/// Milan's layout. The microcode level is over 127, so it takes two bytes in DER.
pub(crate) const CURRENT_TCB: [u8; 8] = [4, 0, 0, 0, 0, 0, 24, 219];
const OLD_TCB: [u8; 8] = [4, 0, 0, 0, 0, 0, 8, 219];
/// Bit 17 is always set, and bit 16 allows SMT.
const POLICY: u64 = 0x3_0000;
const POLICY_DEBUG: u64 = 1 << 19;
const SIGNED_LENGTH: usize = 0x2A0;
const REPORT_LENGTH: usize = 0x4A0;

pub(crate) struct Processor {
    pub(crate) root: Vec<u8>,
    pub(crate) signer: Vec<u8>,
    pub(crate) vcek: Vec<u8>,
    pub(crate) revocation_list: Vec<u8>,
    pub(crate) chip_id: [u8; 64],
    pub(crate) tcb: [u8; 8],
    policy: u64,
    measurement: [u8; 48],
    key: EcdsaKeyPair,
}

impl Processor {
    pub(crate) fn new(
        keys: &Keys,
        measurement: [u8; 48],
        fault: Option<Fault>,
    ) -> Result<Self, Failure> {
        let root = Authority::new(keys, Signer::rsa, "ARK-Milan", None)?;
        let signer = Authority::new(keys, Signer::rsa, "SEV-Milan", Some(&root))?;
        let (chip_id, scalar) = (keys.bytes("chip id"), keys.bytes::<48>("VCEK"));
        let tcb = if fault == Some(Fault::OldTcb) { OLD_TCB } else { CURRENT_TCB };
        let public = PrivateKey::from_private_key(&ECDH_P384, &scalar)?.compute_public_key()?;
        let vcek = signer.issue(Draft {
            serial: 0,
            subject: "SEV-VCEK",
            key: AsDer::<PublicKeyX509Der>::as_der(&public)?.as_ref(),
            extensions: vcek_extensions(&chip_id, tcb)?,
            lifetime: lifetime(fault),
        })?;
        Ok(Self {
            revocation_list: root.revocation_list(fault == Some(Fault::RevokedChain))?,
            root: root.certificate,
            signer: signer.certificate,
            vcek,
            chip_id,
            tcb,
            policy: if fault == Some(Fault::Debug) { POLICY | POLICY_DEBUG } else { POLICY },
            measurement,
            key: EcdsaKeyPair::from_private_key_and_public_key(
                &ECDSA_P384_SHA384_FIXED_SIGNING,
                &scalar,
                public.as_ref(),
            )?,
        })
    }

    pub(crate) fn report(&self, report_data: &[u8; 64]) -> Result<Vec<u8>, Failure> {
        self.sign(&self.signed_fields(report_data))
    }

    pub(crate) fn sign(&self, fields: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut report = fields.to_vec();
        report.resize(SIGNED_LENGTH, 0);
        let signature = self.key.sign(&SystemRandom::new(), &report)?;
        for half in signature.as_ref().chunks(48) {
            report.extend(half.iter().rev().chain(&[0; 24]));
        }
        report.resize(REPORT_LENGTH, 0);
        Ok(report)
    }

    fn signed_fields(&self, report_data: &[u8; 64]) -> Vec<u8> {
        let tcb = self.tcb;
        let firmware = [29, 55, 1];
        let fields: [(usize, &[u8]); 15] = [
            (0x000, &3u32.to_le_bytes()),        // VERSION
            (0x008, &self.policy.to_le_bytes()), // POLICY
            (0x034, &1u32.to_le_bytes()),        // SIGNATURE_ALGO
            (0x038, &tcb),                       // CURRENT_TCB
            (0x040, &0x25u64.to_le_bytes()),     // PLATFORM_INFO: SMT, ECC and the alias check
            (0x050, report_data),                // REPORT_DATA
            (0x090, &self.measurement),          // MEASUREMENT
            (0x160, &[0xFF; 32]),                // REPORT_ID_MA: no migration agent
            (0x180, &tcb),                       // REPORTED_TCB
            (0x188, &[0x19, 0x01, 0x01]),        // CPUID family, model, stepping
            (0x1A0, &self.chip_id),              // CHIP_ID
            (0x1E0, &tcb),                       // COMMITTED_TCB
            (0x1E8, &firmware),                  // CURRENT_BUILD, MINOR, MAJOR
            (0x1EC, &firmware),                  // COMMITTED_BUILD, MINOR, MAJOR
            (0x1F0, &tcb),                       // LAUNCH_TCB
        ];
        crate::layout::at_offsets(&fields, SIGNED_LENGTH)
    }
}

fn vcek_extensions(chip_id: &[u8], tcb: [u8; 8]) -> Result<Vec<Extension>, Failure> {
    let [bootloader, tee, .., snp, microcode] = tcb;
    let values = [
        ("1", 0u8.to_der()?),
        ("2", Ia5StringRef::new("Milan-B0")?.to_der()?),
        ("3.1", bootloader.to_der()?),
        ("3.2", tee.to_der()?),
        ("3.3", snp.to_der()?),
        ("3.8", microcode.to_der()?),
        ("4", chip_id.to_vec()),
    ];
    let amd = |(arc, value)| extension(format!("1.3.6.1.4.1.3704.1.{arc}").parse()?, false, value);
    values.into_iter().map(amd).collect()
}
