//! A client for Surety's API.
//!
//! [`Client`] starts runs for a user and follows them. Hidden modules are
//! internal: they exist for Surety's other crates and may change in any release.

mod admin;
mod client;
mod error;
mod tls;
mod transport;

#[doc(hidden)]
pub mod attestation;
#[doc(hidden)]
pub mod device_flow;
#[doc(hidden)]
pub mod discovery;
#[doc(hidden)]
pub mod key_set;
#[doc(hidden)]
pub mod outside;
#[doc(hidden)]
pub mod workload;

pub use client::Client;
pub use error::ClientError;
pub use surety_protocol::{
    AgentName, CallState, CallSummary, Code, Digest, InvalidValueError, Name, PurposeName, Refusal,
    Resolution, Run, RunId, RunPage, RunRequest, RunStatus, Secret, Timestamp, Until,
};
pub use tls::BrokerAddress;
#[doc(hidden)]
pub use tls::certificates;
