//! End-to-end tests, through the real binary. They are one target, so that it links once.

#![expect(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod attestation;
mod authority;
mod captures;
mod crashes;
mod definitions;
mod executor;
mod harness;
mod identity_providers;
mod mistakes;
mod production;
mod refund;
mod sandbox;
mod workloads;
