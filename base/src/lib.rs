//! What every part of Surety shares: identifiers, digests, time, secrets, keys and error codes.
//!
//! The documented items are supported API. Hidden items are internal: they
//! exist for Surety's other crates and may change in any release.

#[macro_use]
mod macros;

mod bytes;
mod code;
mod data_class;
mod digest;
mod id;
mod refusal;
mod secret;
mod time;
mod trust;
mod visible;

#[doc(hidden)]
pub mod address;
#[doc(hidden)]
pub mod binding;
#[doc(hidden)]
pub mod key;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod sync;

pub use code::Code;
pub use data_class::DataClass;
pub use digest::Digest;
pub use id::{
    AgentName, CapabilityName, Environment, InvalidValueError, Name, PurposeName, RevocationId,
    RunId, StandingId, TenantId, WaitId,
};
pub use refusal::{Layer, Refusal};
pub use secret::Secret;
pub use time::Timestamp;
pub use trust::{Assurance, Platform, Trust};
#[doc(hidden)]
pub use {
    bytes::Bytes,
    code::Fault,
    digest::join_fields,
    id::{EntryId, LeaseId, PersonId},
    refusal::{ErrorBody, causes, excerpt},
    secret::Carried,
    visible::visible,
};
