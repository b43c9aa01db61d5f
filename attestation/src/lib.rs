//! Hardware attestation evidence: is it genuine, and do we accept it?
//!
//! The two questions are separate steps. [`verify`] checks signatures and
//! certificates at a given time and returns [`Genuine`]. [`Profile::appraise`]
//! compares that with reference values and returns [`Appraised`]. [`Verifier`]
//! takes both steps and lists every check. None of them reads a clock, a file
//! or the network.
//!
//! [`device`] collects evidence; TPMs need the feature `tpm`. With the feature
//! `kds`, `Kds` fetches AMD's certificates and Intel's collateral. Hidden items are internal, and may change in any release.

mod appraisal;
mod azure;
mod check;
mod claims;
pub mod device;
pub mod ear;
mod evidence;
mod foreign;
#[cfg(feature = "kds")]
mod kds;
mod key;
pub mod nitro;
mod profile;
mod reader;
mod roots;
pub mod snp;
pub mod tdx;
pub mod tpm;
mod verdict;
mod verify;
mod x509;

pub use appraisal::{Applicant, Appraised};
pub use check::{Check, Outcome};
pub use claims::Claims;
pub use device::{Attester, AttesterError};
pub use evidence::{Evidence, TdxEvidence, TpmEvidence, nonce_binding};
#[cfg(feature = "kds")]
pub use kds::Kds;
pub use profile::{Profile, ProfileError};
pub use roots::Roots;
#[doc(hidden)]
pub use roots::SIMULATOR_ORGANISATION;
pub use surety_base::{
    Code, Digest, InvalidValueError, Layer, Platform, Refusal, Secret, TenantId, Timestamp, Trust,
};
pub use verdict::{Expected, Status, Verdict, Verifier};
pub use verify::{Genuine, verify};
#[doc(hidden)]
pub use {
    profile::from_hex,
    x509::{der_items, possible_issuers, to_pem, trusted_items},
};

/// What an SEV-SNP report or a TD quote holds as its report data for `binding`: its SHA-512.
pub use surety_base::binding::report_data;
