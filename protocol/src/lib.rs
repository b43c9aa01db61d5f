//! What Surety's parts send each other, in a folder for each conversation. Nothing here does I/O.
//!
//! The documented items are supported API. Hidden items are internal: they
//! exist for Surety's other crates and may change in any release.

#[macro_use]
mod macros;

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod authority;
#[doc(hidden)]
pub mod canonical;
#[doc(hidden)]
pub mod routes;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod template;
mod zone;

pub use api::events::RunEvent;
pub use api::narrowing::Narrowing;
pub use api::revocation::{
    Alert, AlertPage, FeedEvent, FeedPage, Revocation, RevocationPage, RevocationRequest, Scope,
};
pub use api::run::{
    CallBrief, CallPage, CallQuery, CallState, CallSummary, Cancellation, Interruption, Resolution,
    Run, RunPage, RunRequest, RunStatus, Until,
};
pub use api::search::{
    Conditions, Count, DigestPrefix, RunFilter, RunQuery, WaitFilter, WaitQuery,
};
pub use api::standing::{Standing, StandingPage, StandingRequest, StandingStatus, WatchEvent};
pub use api::transcript::{Transcript, TranscriptStep};
pub use api::wait::{Answer, Need, Note, Response, Score, Wait, WaitKind, WaitPage, WaitStatus};
pub use authority::hours::{Hours, Schedule};
pub use authority::risk::Risk;
// The API's messages are made of these.
pub use surety_base::{
    AgentName, Assurance, CapabilityName, Code, DataClass, Digest, Environment, InvalidValueError,
    Layer, Name, Platform, PurposeName, Refusal, RevocationId, RunId, Secret, StandingId, TenantId,
    Timestamp, Trust, WaitId,
};
#[doc(hidden)]
pub use {
    api::lease::{CredentialKind, Lease, LeasePage, LeaseParts, LeaseState},
    api::revocation::Target,
    api::run::{CallBriefParts, InterruptionParts},
    api::standing::StandingParts,
    api::wait::{Part, WaitParts, preview},
    authority::action::action_digest,
    zone::Zone,
};
