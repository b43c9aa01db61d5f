//! The ledger: its entries, the Merkle log of them, and checking receipts and exports offline.
//!
//! An entry has a public part, which holds only ids, pseudonyms and hashes, and
//! may have a private part, which is stored under its run's key and which the
//! public part holds by a salted hash.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod calls;
mod checkpoint;
mod cosignature;
mod delta;
mod describe;
mod entry;
mod event;
mod export;
mod long_parts;
mod opened;
mod private;
pub mod receipt;
mod references;
mod report;
mod succession;
pub mod tree;
mod witnessed;

pub use calls::{CallOutcome, CallRecord, Calls};
pub use checkpoint::{Checkpoint, LogKey, LogSigner};
pub use cosignature::{WitnessKey, Witnessed, cosigned_note};
pub use delta::Delta;
pub use entry::{Draft, Encoded, Entry};
pub use event::{Actor, CallRef, CredentialRef, Event, Exemption, IdentityRef, KeyChange};
pub use export::{CheckedExport, verify_export};
pub use long_parts::LongParts;
pub use opened::{Names, Opened};
pub use private::{ForgottenCall, Private};
pub use report::Tally;
pub use succession::without_succession;
