//! A client for Surety's API.
//!
//! [`Client`] starts runs for a user, follows them, approves and revokes. [`Verifier`] checks tokens at a
//! tool server. Hidden items are internal: they exist for Surety's other crates and may change in any release.

mod admin;
mod audit;
mod authority;
mod client;
mod credentials;
mod error;
mod fleet;
mod sign_in;
mod tls;
mod transport;
mod verifier;

#[doc(hidden)]
pub mod accepting;
#[doc(hidden)]
pub mod attestation;
#[doc(hidden)]
pub mod code_flow;
#[doc(hidden)]
pub mod device_flow;
#[doc(hidden)]
pub mod discovery;
#[doc(hidden)]
pub mod key_set;
#[doc(hidden)]
#[cfg(feature = "mcp")]
pub mod mcp;
#[doc(hidden)]
pub mod outside;
#[doc(hidden)]
#[cfg(feature = "postgres")]
pub mod postgres;
#[doc(hidden)]
pub mod workload;

pub use client::Client;
pub use error::ClientError;
pub use surety_protocol::{
    AgentName, Alert, AlertPage, Answer, Assurance, CallState, CallSummary, CapabilityName, Code,
    DataClass, Digest, Environment, FeedEvent, FeedPage, Hours, InvalidValueError, Layer, Name,
    Narrowing, Need, Note, Platform, PurposeName, Refusal, Resolution, Response, Revocation,
    RevocationId, RevocationPage, RevocationRequest, Risk, Run, RunId, RunPage, RunRequest,
    RunStatus, Schedule, Scope, Score, Secret, Standing, StandingId, StandingPage, StandingRequest,
    StandingStatus, Timestamp, Trust, Until, Wait, WaitId, WaitKind, WaitPage, WaitStatus,
    WatchEvent,
};
pub use tls::BrokerAddress;
#[doc(hidden)]
pub use tls::certificates;
pub use verifier::{Authorized, Guard, GuardLayer, PeerCertificate, Verifier, VerifierBuilder};
