//! A client for Surety's API.
//!
//! [`Client`] starts runs for a user, follows them, approves and revokes. [`Verifier`] checks tokens at a
//! tool server. Hidden items are internal: they exist for Surety's other crates and may change in any release.

mod admin;
mod audit;
mod authority;
mod client;
mod credentials;
mod fleet;
mod verifier;

pub use client::Client;
pub use surety_base::{
    AgentName, Assurance, CapabilityName, Code, DataClass, Digest, Environment, InvalidValueError,
    Layer, Name, Platform, PurposeName, Refusal, RevocationId, RunId, Secret, StandingId,
    Timestamp, Trust, WaitId,
};
pub use surety_net::{BrokerAddress, ClientError};
pub use surety_protocol::{
    Alert, AlertPage, Answer, CallPage, CallQuery, CallState, CallSummary, FeedEvent, FeedPage,
    Hours, Narrowing, Need, Note, Resolution, Response, Revocation, RevocationPage,
    RevocationRequest, Risk, Run, RunPage, RunRequest, RunStatus, Schedule, Scope, Score, Standing,
    StandingPage, StandingRequest, StandingStatus, Until, Wait, WaitKind, WaitPage, WaitStatus,
    WatchEvent,
};
pub use verifier::{Authorized, Guard, GuardLayer, PeerCertificate, Verifier, VerifierBuilder};
