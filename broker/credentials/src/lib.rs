//! The broker's certificate authority, its signer, and the providers of every other credential.
//!
//! A credential takes three proofs: a [`VerifiedWorkload`] (or, for a
//! certificate, appraised evidence), a grant that policy allowed, and the
//! commit of a ledger entry that names it. See [`CredentialRequest`] and [`Unrecorded`].
//!
//! This crate is internal to Surety. Its API may change in any release.

mod access_token;
mod authority;
mod claims;
mod egress;
mod error;
mod limits;
mod providers;
mod request;
mod server_certificates;
mod signer;
mod unrecorded;
mod workload;

pub use authority::{Authority, Succession, spiffe_id};
pub use claims::TokenTerms;
pub use egress::Egress;
pub use error::CredentialError;
pub use providers::{Authorization, ExternalEndpoint, Issued, Opening, Providers, read_session};
pub use request::{CredentialRequest, Secrets, secret_kinds, secret_state};
pub use server_certificates::OperatorsCertificate;
pub use signer::{Rotation, Signer};
pub use unrecorded::Unrecorded;
pub use workload::{PeerCertificate, VerifiedWorkload};
