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
mod checks;
mod crashes;
mod definitions;
mod executor;
mod harness;
mod identity_providers;
mod kds;
mod mistakes;
mod platforms;
mod production;
mod refund;
mod sandbox;
mod tpm_peers;
mod verifier_service;
mod workloads;
