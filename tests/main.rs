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
mod certificate_chains;
mod checks;
mod clouds;
mod commit_faults;
mod connections;
mod console;
mod conversations;
mod crashes;
mod databases;
mod definitions;
mod effective_settings;
mod evidence_files;
mod executor;
mod failover;
mod faults;
mod federation;
mod forgetting;
mod formats;
mod gateway;
mod gateway_callers;
mod gateway_waits;
mod harness;
mod http_requests;
mod identity_providers;
mod image;
mod kds;
mod keys;
mod languages;
mod layering;
mod leases;
mod ledger;
mod load;
mod mcp_peers;
mod memory;
mod mistakes;
mod model_apis;
mod models;
mod money;
mod monitoring;
mod narrowing;
mod nitro;
mod openapi_imports;
mod outcomes;
mod outside_policy;
mod people;
mod platforms;
mod policies;
mod privacy;
mod process_builds;
mod process_calls;
mod process_sandbox;
mod process_sdks;
mod production;
mod provider_presets;
mod proxies;
mod receipts;
mod recovery;
mod refund;
mod registry;
mod releases;
mod replicas;
mod replies;
mod retries;
mod review;
mod revocation;
mod s3;
mod sandbox;
mod secrets;
mod signals;
mod snp_profiles;
mod spellings;
mod subagents;
mod tdx;
mod tenants;
mod tokens;
mod tool_imports;
mod tool_servers;
mod tpm_peers;
mod unattended;
mod vault;
mod verifier_service;
mod waits;
mod workers;
mod workloads;
