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
mod follower;
mod verifier;

pub use client::Client;
pub use follower::Follower;
pub use surety_base::{
    AgentName, Assurance, CapabilityName, Code, DataClass, Digest, Environment, InvalidValueError,
    Layer, Name, Platform, PurposeName, Refusal, RevocationId, RunId, Secret, StandingId,
    Timestamp, Trust, WaitId,
};
pub use surety_net::{BrokerAddress, ClientError};
pub use surety_protocol::{
    Alert, AlertPage, Answer, CallBrief, CallPage, CallQuery, CallState, CallSummary, Cancellation,
    Conditions, Count, DigestPrefix, FeedEvent, FeedPage, Hours, Interruption, Narrowing, Need,
    Note, Resolution, Response, Revocation, RevocationPage, RevocationRequest, Risk, Run, RunEvent,
    RunFilter, RunPage, RunQuery, RunRequest, RunStatus, Schedule, Scope, Score, Standing,
    StandingPage, StandingRequest, StandingStatus, Transcript, TranscriptStep, Until, Wait,
    WaitFilter, WaitKind, WaitPage, WaitQuery, WaitStatus, WatchEvent,
};
pub use verifier::{Authorized, Guard, GuardLayer, PeerCertificate, Verifier, VerifierBuilder};
