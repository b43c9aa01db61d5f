//! The ledger's entries: what happened, kept so that it can be checked later.
//!
//! An entry has a public part, which holds only ids, pseudonyms and hashes, and
//! may have a private part, which is stored under its run's key and which the
//! public part holds by a salted hash.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod entry;
mod event;
mod private;

pub use entry::{Draft, Encoded, Entry};
pub use event::{Actor, CallRef, CredentialRef, Event, IdentityRef, KeyChange};
pub use private::Private;
