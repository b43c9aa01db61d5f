//! Connections: accepting them, and making them to brokers, services, databases and issuers.
//!
//! This crate is internal to Surety, except for what `surety-client` exports of it.

pub mod accept;
pub mod broker;
pub mod clock;
mod error;
#[cfg(feature = "mcp")]
pub mod mcp;
pub mod oauth;
pub mod outbound;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod tls;

use std::time::Duration;

pub use broker::BrokerAddress;
pub use error::ClientError;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
