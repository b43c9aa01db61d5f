//! The words that Surety's parts share. Nothing here touches a file or a socket.
//!
//! The documented items are supported API. Hidden modules are internal: they
//! exist for Surety's other crates and may change in any release.

mod bytes;
mod digest;
mod id;
mod refusal;
mod run;
mod secret;
mod time;
mod trust;

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod authority;
#[doc(hidden)]
pub mod bundle;
#[doc(hidden)]
pub mod call;
#[doc(hidden)]
pub mod canonical;
#[doc(hidden)]
pub mod capability;
#[doc(hidden)]
pub mod claim;
#[doc(hidden)]
pub mod definition;
#[doc(hidden)]
pub mod handshake;
#[doc(hidden)]
pub mod http;
#[doc(hidden)]
pub mod journal;
#[doc(hidden)]
pub mod key;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod project;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod routes;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod template;

#[doc(hidden)]
pub use bytes::Bytes;
pub use digest::Digest;
pub use id::{AgentName, CapabilityName, InvalidValueError, Name, PurposeName, RunId, TenantId};
#[doc(hidden)]
pub use id::{EntryId, Environment, PersonId};
pub use refusal::{Code, Refusal};
#[doc(hidden)]
pub use refusal::{ErrorBody, Fault, causes, excerpt};
pub use run::{CallState, CallSummary, Resolution, Run, RunPage, RunRequest, RunStatus, Until};
pub use secret::Secret;
pub use time::Timestamp;
pub use trust::{Platform, Trust};
