//! Hardware attestation evidence: is it genuine, and do we accept it?
//!
//! The two questions are separate steps. [`verify`] checks signatures and
//! certificates at a given time and returns [`Genuine`]. [`Profile::appraise`]
//! compares that with reference values and returns [`Appraised`]. Neither reads
//! a clock, a file or the network.

mod appraisal;
#[doc(hidden)]
pub mod ear;
mod evidence;
mod profile;
mod roots;
pub mod snp;
mod verify;

pub use appraisal::{Applicant, Appraised};
pub use evidence::{Attester, AttesterError, Evidence};
pub use profile::{Profile, ProfileError};
pub use roots::Roots;
#[doc(hidden)]
pub use roots::SIMULATOR_ORGANISATION;
pub use surety_protocol::{Code, Digest, Platform, Refusal, Secret, TenantId, Timestamp, Trust};
pub use verify::{Genuine, verify};

/// What an SEV-SNP report's `REPORT_DATA` holds for `binding`: its SHA-512.
pub use surety_protocol::handshake::report_data;
