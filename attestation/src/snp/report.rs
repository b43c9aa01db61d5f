//! `ATTESTATION_REPORT` of AMD's SEV-SNP firmware ABI.

use std::ops::RangeInclusive;

use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};
use surety_protocol::{Code, Refusal};

use super::vcek::Vcek;
use super::{Product, Tcb};

const LENGTH: usize = 0x4A0;
const KNOWN_VERSIONS: RangeInclusive<u32> = 2..=5;
const ECDSA_P384_WITH_SHA384: u32 = 1;

const VERSION: usize = 0x00;
const POLICY: usize = 0x08;
const VMPL: usize = 0x30;
const SIGNATURE_ALGORITHM: usize = 0x34;
const KEY_INFO: usize = 0x48;
const REPORT_DATA: usize = 0x50;
const MEASUREMENT: usize = 0x90;
const REPORTED_TCB: usize = 0x180;
const CPUID: usize = 0x188;
const CHIP_ID: usize = 0x1A0;
const COMMITTED_TCB: usize = 0x1E0;
const LAUNCH_TCB: usize = 0x1F0;
const SIGNATURE_R: usize = 0x2A0;
const SIGNATURE_S: usize = 0x2E8;

const POLICY_MIGRATION_AGENT: u64 = 1 << 18;
const POLICY_DEBUG: u64 = 1 << 19;

/// A report whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Report {
    product: Product,
    version: u32,
    policy: u64,
    vmpl: u32,
    report_data: [u8; 64],
    measurement: [u8; 48],
    chip_id: Vec<u8>,
    reported_tcb: Tcb,
    committed_tcb: Tcb,
    launch_tcb: Tcb,
}

impl Report {
    /// The processor's generation, as its root says.
    pub fn product(&self) -> Product {
        self.product
    }

    /// The version of the report's layout.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Whether the host may read and write the guest's memory.
    pub fn allows_debug(&self) -> bool {
        self.policy & POLICY_DEBUG != 0
    }

    /// Whether another guest may export this one's memory.
    pub fn allows_migration_agent(&self) -> bool {
        self.policy & POLICY_MIGRATION_AGENT != 0
    }

    /// The privilege level that asked for the report; 0 is the highest.
    pub fn vmpl(&self) -> u32 {
        self.vmpl
    }

    /// The bytes that the guest chose.
    pub fn report_data(&self) -> &[u8; 64] {
        &self.report_data
    }

    /// The hash of what the guest was launched with.
    pub fn measurement(&self) -> &[u8; 48] {
        &self.measurement
    }

    /// The chip's id: 64 bytes, or 8 on Turin.
    pub fn chip_id(&self) -> &[u8] {
        &self.chip_id
    }

    /// The patch level that the signing key is derived from.
    pub fn reported_tcb(&self) -> Tcb {
        self.reported_tcb
    }

    /// The patch level below which the firmware cannot be rolled back.
    pub fn committed_tcb(&self) -> Tcb {
        self.committed_tcb
    }

    /// The patch level when the guest was launched.
    pub fn launch_tcb(&self) -> Tcb {
        self.launch_tcb
    }

    pub(crate) fn verify(bytes: &[u8], vcek: &Vcek) -> Result<Self, Refusal> {
        let raw = Raw(bytes.try_into().map_err(|_| {
            let message = format!("an SEV-SNP report has {LENGTH} bytes, not {}", bytes.len());
            Refusal::new(Code::MalformedEvidence, message)
        })?);
        raw.check_supported()?;
        raw.check_signature(&vcek.key)?;
        let tcb = |bytes| Tcb::from_bytes(vcek.product, bytes);
        let chip_id = raw.field::<CHIP_ID, 64>().into_iter().take(vcek.product.chip_id_length());
        let report = Self {
            product: vcek.product,
            version: raw.number::<VERSION>(),
            policy: u64::from_le_bytes(raw.field::<POLICY, 8>()),
            vmpl: raw.number::<VMPL>(),
            report_data: raw.field::<REPORT_DATA, 64>(),
            measurement: raw.field::<MEASUREMENT, 48>(),
            chip_id: chip_id.collect(),
            reported_tcb: tcb(raw.field::<REPORTED_TCB, 8>()),
            committed_tcb: tcb(raw.field::<COMMITTED_TCB, 8>()),
            launch_tcb: tcb(raw.field::<LAUNCH_TCB, 8>()),
        };
        report.check_matches(vcek, raw.field::<CPUID, 2>())?;
        Ok(report)
    }

    /// An old key that has leaked must not be able to claim a newer patch level.
    fn check_matches(&self, vcek: &Vcek, [family, model]: [u8; 2]) -> Result<(), Refusal> {
        let message = if self.reported_tcb != vcek.tcb {
            format!("the report states TCB {}, its certificate {}", self.reported_tcb, vcek.tcb)
        } else if self.chip_id != vcek.chip_id {
            "the report and its certificate name different chips".to_owned()
        } else if self.version >= 3 && Product::from_cpuid(family, model) != Some(self.product) {
            format!("family {family:#x} model {model:#x} is not a {}", self.product)
        } else {
            return Ok(());
        };
        Err(Refusal::new(Code::InvalidCertificate, message))
    }
}

struct Raw<'a>(&'a [u8; LENGTH]);

impl Raw<'_> {
    fn field<const AT: usize, const N: usize>(&self) -> [u8; N] {
        const { assert!(AT + N <= LENGTH) };
        #[expect(clippy::indexing_slicing, reason = "the bound is checked when compiling")]
        std::array::from_fn(|offset| self.0[AT + offset])
    }

    fn number<const AT: usize>(&self) -> u32 {
        u32::from_le_bytes(self.field::<AT, 4>())
    }

    fn check_supported(&self) -> Result<(), Refusal> {
        let version = self.number::<VERSION>();
        let algorithm = self.number::<SIGNATURE_ALGORITHM>();
        let signer = (self.number::<KEY_INFO>() >> 2) & 0b111;
        let message = if !KNOWN_VERSIONS.contains(&version) {
            format!("report version {version} is not one of 2 to 5")
        } else if algorithm != ECDSA_P384_WITH_SHA384 {
            format!("signature algorithm {algorithm} is not ECDSA P-384")
        } else if signer != 0 {
            format!("the report's signing key is of kind {signer}, not a VCEK")
        } else {
            return Ok(());
        };
        Err(Refusal::new(Code::UnsupportedEvidence, message))
    }

    /// Over the bytes as received, so that reserved ones cannot change unnoticed.
    fn check_signature(&self, key: &[u8]) -> Result<(), Refusal> {
        let mut signature = Vec::new();
        let mut padded_with_zeros = true;
        // Each half is a 72-byte little-endian number, of which P-384 uses 48.
        for half in [self.field::<SIGNATURE_R, 72>(), self.field::<SIGNATURE_S, 72>()] {
            let (number, padding) = half.split_at(48);
            signature.extend(number.iter().rev());
            padded_with_zeros &= padding.iter().all(|byte| *byte == 0);
        }
        let key = UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, key);
        if padded_with_zeros && key.verify(&self.field::<0, SIGNATURE_R>(), &signature).is_ok() {
            return Ok(());
        }
        Err(Refusal::new(Code::BadSignature, "the chip's key did not sign this report"))
    }
}
