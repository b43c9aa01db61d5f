//! End-to-end tests, through the real binary. They are one target, so that it links once.

#![expect(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod approvals;
mod attestation;
mod authority;
mod budgets;
mod captures;
mod checks;
mod crashes;
mod definitions;
mod executor;
mod harness;
mod identity_providers;
mod kds;
mod mistakes;
mod narrowing;
mod platforms;
mod policies;
mod production;
mod refund;
mod revocation;
mod sandbox;
mod signals;
mod subagents;
mod tpm_peers;
mod unattended;
mod verifier_service;
mod waits;
mod workloads;
