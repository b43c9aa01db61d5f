//! The words that Surety's parts share. Nothing here touches a file or a socket.
//!
//! The documented items are supported API. Hidden items are internal: they
//! exist for Surety's other crates and may change in any release.

#[macro_use]
mod macros;

mod action;
mod bytes;
mod code;
mod digest;
mod hours;
mod id;
mod lease;
mod narrowing;
mod refusal;
mod revocation;
mod run;
mod secret;
mod standing;
mod time;
mod trust;
mod visible;
mod wait;

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod audit;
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
pub mod credential;
#[doc(hidden)]
pub mod decimal;
#[doc(hidden)]
pub mod definition;
#[doc(hidden)]
pub mod delegation;
#[doc(hidden)]
pub mod fetch;
#[doc(hidden)]
pub mod gateway;
#[doc(hidden)]
pub mod guardrail;
#[doc(hidden)]
pub mod handshake;
#[doc(hidden)]
pub mod http;
#[doc(hidden)]
pub mod item;
#[doc(hidden)]
pub mod journal;
#[doc(hidden)]
pub mod key;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod money;
#[doc(hidden)]
pub mod oversight;
#[doc(hidden)]
pub mod project;
#[doc(hidden)]
pub mod provider;
#[doc(hidden)]
pub mod publisher;
#[doc(hidden)]
pub mod purpose;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod registry;
#[doc(hidden)]
pub mod reply;
#[doc(hidden)]
pub mod resource;
#[doc(hidden)]
pub mod routes;
#[doc(hidden)]
pub mod scrub;
#[doc(hidden)]
pub mod secrets;
#[doc(hidden)]
pub mod service;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod spelling;
#[doc(hidden)]
pub mod sql;
#[doc(hidden)]
pub mod template;
#[doc(hidden)]
pub mod tool;
#[doc(hidden)]
pub mod trace;

#[doc(hidden)]
pub use bytes::Bytes;
pub use capability::{DataClass, Risk};
pub use code::Code;
pub use digest::Digest;
#[doc(hidden)]
pub use hours::Zone;
pub use hours::{Hours, Schedule};
pub use id::{
    AgentName, CapabilityName, Environment, InvalidValueError, Name, PurposeName, RevocationId,
    RunId, StandingId, TenantId, WaitId,
};
#[doc(hidden)]
pub use id::{EntryId, LeaseId, PersonId};
pub use narrowing::Narrowing;
#[doc(hidden)]
pub use refusal::{ErrorBody, causes, excerpt};
pub use refusal::{Layer, Refusal};
pub use revocation::{
    Alert, AlertPage, FeedEvent, FeedPage, Revocation, RevocationPage, RevocationRequest, Scope,
};
pub use run::{CallState, CallSummary, Resolution, Run, RunPage, RunRequest, RunStatus, Until};
pub use secret::Secret;
pub use standing::{Standing, StandingPage, StandingRequest, StandingStatus, WatchEvent};
pub use time::Timestamp;
pub use trust::{Assurance, Platform, Trust};
pub use wait::{Answer, Need, Note, Response, Score, Wait, WaitKind, WaitPage, WaitStatus};
#[doc(hidden)]
pub use {
    action::action_digest,
    code::Fault,
    lease::{CredentialKind, Lease, LeasePage, LeaseParts, LeaseState},
    revocation::Target,
    secret::Carried,
    standing::StandingParts,
    visible::visible,
    wait::{WaitParts, preview},
};
