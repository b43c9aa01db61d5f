//! `ATTESTATION_REPORT` of AMD's SEV-SNP firmware ABI.

use std::fmt;

use surety_base::Refusal;

use super::{Endorsement, Product, Tcb};
use crate::check::{malformed, unsupported};
use crate::foreign;
use crate::key::{PublicKey, Scheme, ecdsa_signature};
use crate::tpm::Hash;

pub(crate) const LENGTH: usize = 0x4A0;
const ECDSA_P384_WITH_SHA384: u32 = 1;

const VERSION: usize = 0x00;
const GUEST_SVN: usize = 0x04;
const POLICY: usize = 0x08;
const VMPL: usize = 0x30;
const SIGNATURE_ALGORITHM: usize = 0x34;
const PLATFORM_INFO: usize = 0x40;
const KEY_INFO: usize = 0x48;
const REPORT_DATA: usize = 0x50;
const MEASUREMENT: usize = 0x90;
const HOST_DATA: usize = 0xC0;
const ID_KEY_DIGEST: usize = 0xE0;
const REPORTED_TCB: usize = 0x180;
const CPUID: usize = 0x188;
const CHIP_ID: usize = 0x1A0;
const COMMITTED_TCB: usize = 0x1E0;
const LAUNCH_TCB: usize = 0x1F0;
const LAUNCH_MIT_VECTOR: usize = 0x1F8;
const CURRENT_MIT_VECTOR: usize = 0x200;
const SIGNATURE_R: usize = 0x2A0;
const SIGNATURE_S: usize = 0x2E8;
const SIGNATURE_END: usize = 0x330;

const POLICY_DEBUG: u64 = 1 << 19;
const ALIAS_CHECK_COMPLETE: u64 = 1 << 5;
const FIRST_VERSION_WITH_MITIGATIONS: u32 = 5;

/// A report whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Report {
    product: Product,
    version: u32,
    policy: u64,
    vmpl: u32,
    report_data: [u8; 64],
    measurement: [u8; 48],
    host_data: [u8; 32],
    chip_id: Option<Vec<u8>>,
    cloud_provider: Option<String>,
    reported_tcb: Tcb,
    committed_tcb: Tcb,
    launch_tcb: Tcb,
    pub(crate) platform_info: u64,
    /// At launch, and now.
    pub(crate) mitigation_vectors: Option<[u64; 2]>,
    /// `None` if it was launched without an ID block.
    pub(crate) id_block: Option<IdBlock>,
}

/// What the signer of the guest's firmware has stated with its measurement.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IdBlock {
    pub(crate) key_digest: [u8; 48],
    pub(crate) guest_svn: u32,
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

    /// The guest policy's bits, as AMD's firmware ABI numbers them.
    pub fn policy(&self) -> u64 {
        self.policy
    }

    /// What the host stated at launch.
    pub fn host_data(&self) -> &[u8; 32] {
        &self.host_data
    }

    /// Whose VLEK signed it. `None` for a VCEK.
    pub fn cloud_provider(&self) -> Option<&str> {
        self.cloud_provider.as_deref()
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

    /// The chip's id: 64 bytes, or 8 on Turin. `None` for a VLEK, which names no chip.
    pub fn chip_id(&self) -> Option<&[u8]> {
        self.chip_id.as_deref()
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

    /// In each part, the lowest of the three patch levels.
    pub(crate) fn lowest_tcb(&self) -> Tcb {
        self.reported_tcb.lowest(self.committed_tcb).lowest(self.launch_tcb)
    }

    /// Whether the firmware has made sure that no two addresses share their memory, as in the BadRAM attack.
    pub(crate) fn has_alias_check(&self) -> bool {
        self.platform_info & ALIAS_CHECK_COMPLETE != 0
    }

    /// Those that have held since the launch.
    pub(crate) fn mitigations(&self) -> u64 {
        self.mitigation_vectors.map_or(0, |[launch, current]| launch & current)
    }
}

/// The kind of key that signs a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signer {
    Vcek,
    Vlek,
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vcek => "VCEK",
            Self::Vlek => "VLEK",
        })
    }
}

/// A report's bytes, of which only the length is checked.
pub(crate) struct RawReport<'a>(&'a [u8; LENGTH]);

impl<'a> RawReport<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Result<Self, Refusal> {
        foreign::refuse(bytes)?;
        let size = if bytes.len() < LENGTH { "truncated" } else { "too long" };
        bytes
            .try_into()
            .map(Self)
            .map_err(|_| malformed(format!("it is {size}: {} bytes, not {LENGTH}", bytes.len())))
    }

    fn field<const AT: usize, const N: usize>(&self) -> [u8; N] {
        const { assert!(AT + N <= LENGTH) };
        #[expect(clippy::indexing_slicing, reason = "the bound is checked when compiling")]
        std::array::from_fn(|offset| self.0[AT + offset])
    }

    fn number<const AT: usize>(&self) -> u32 {
        u32::from_le_bytes(self.field::<AT, 4>())
    }

    pub(crate) fn version(&self) -> u32 {
        self.number::<VERSION>()
    }

    pub(crate) fn signer(&self) -> Result<Signer, Refusal> {
        match (self.number::<SIGNATURE_ALGORITHM>(), (self.number::<KEY_INFO>() >> 2) & 0b111) {
            (ECDSA_P384_WITH_SHA384, 0) => Ok(Signer::Vcek),
            (ECDSA_P384_WITH_SHA384, 1) => Ok(Signer::Vlek),
            (ECDSA_P384_WITH_SHA384, _) | (0, _) => {
                Err(malformed("the report says that no VCEK or VLEK signed it"))
            }
            (other, _) => Err(unsupported(format!("signature algorithm {other}"))),
        }
    }

    /// The family and model.
    pub(crate) fn cpuid(&self) -> Option<(u8, u8)> {
        (self.version() >= 3).then(|| self.field::<CPUID, 2>().into())
    }

    pub(crate) fn reported_tcb(&self, product: Product) -> Tcb {
        Tcb::from_bytes(product, self.field::<REPORTED_TCB, 8>())
    }

    /// `None` if the host has masked it.
    pub(crate) fn chip_id(&self, product: Product) -> Option<Vec<u8>> {
        let id = self.field::<CHIP_ID, 64>();
        (id != [0; 64]).then(|| id.into_iter().take(product.chip_id_length()).collect())
    }

    /// Over the bytes as received, so that reserved ones cannot change unnoticed.
    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> bool {
        let [mut r, mut s] = [self.field::<SIGNATURE_R, 72>(), self.field::<SIGNATURE_S, 72>()];
        r.reverse();
        s.reverse();
        self.field::<SIGNATURE_END, { LENGTH - SIGNATURE_END }>().iter().all(|byte| *byte == 0)
            && key.verifies(
                Scheme::Ecdsa,
                Hash::Sha384,
                &self.field::<0, SIGNATURE_R>(),
                &ecdsa_signature(&r, &s),
            )
    }

    pub(crate) fn into_report(self, endorsement: &Endorsement) -> Report {
        let (product, key_digest) = (endorsement.product, self.field::<ID_KEY_DIGEST, 48>());
        let vectors = [self.field::<LAUNCH_MIT_VECTOR, 8>(), self.field::<CURRENT_MIT_VECTOR, 8>()];
        Report {
            platform_info: u64::from_le_bytes(self.field::<PLATFORM_INFO, 8>()),
            mitigation_vectors: (self.version() >= FIRST_VERSION_WITH_MITIGATIONS)
                .then(|| vectors.map(u64::from_le_bytes)),
            id_block: (key_digest != [0; 48])
                .then(|| IdBlock { key_digest, guest_svn: self.number::<GUEST_SVN>() }),
            product,
            version: self.version(),
            policy: u64::from_le_bytes(self.field::<POLICY, 8>()),
            vmpl: self.number::<VMPL>(),
            report_data: self.field::<REPORT_DATA, 64>(),
            measurement: self.field::<MEASUREMENT, 48>(),
            host_data: self.field::<HOST_DATA, 32>(),
            chip_id: endorsement.chip_id.clone(),
            cloud_provider: endorsement.cloud_provider.clone(),
            reported_tcb: self.reported_tcb(product),
            committed_tcb: Tcb::from_bytes(product, self.field::<COMMITTED_TCB, 8>()),
            launch_tcb: Tcb::from_bytes(product, self.field::<LAUNCH_TCB, 8>()),
        }
    }
}
