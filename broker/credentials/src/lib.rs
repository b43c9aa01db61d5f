//! The broker's certificate authority and token signer.
//!
//! A credential takes three proofs: a [`VerifiedWorkload`] (or, for a
//! certificate, appraised evidence), a grant that policy allowed, and the
//! commit of a ledger entry that names it. See [`Unrecorded`].
//!
//! This crate is internal to Surety. Its API may change in any release.

mod authority;
mod error;
mod signer;
mod token;
mod unrecorded;
mod workload;

pub use authority::{Authority, spiffe_id};
pub use error::CredentialError;
pub use signer::Signer;
pub use token::TokenTerms;
pub use unrecorded::Unrecorded;
pub use workload::{PeerCertificate, VerifiedWorkload};
