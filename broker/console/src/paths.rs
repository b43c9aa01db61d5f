//! Where the pages are.

pub use surety_protocol::routes::with;

pub const INBOX: &str = "/console";
pub const APPROVALS: &str = "/console/approvals";
pub const APPROVAL: &str = "/console/approvals/{id}";
pub const CHANGE: &str = "/console/changes/{id}";
pub const RUNS: &str = "/console/runs";
pub const RUN: &str = "/console/runs/{id}";
pub const TRANSCRIPT: &str = "/console/runs/{id}/transcript";
pub const RECEIPT: &str = "/console/runs/{id}/receipt";
pub const AUTHORITY: &str = "/console/authority";
pub const WORKLOADS: &str = "/console/workloads";
pub const WORKLOAD: &str = "/console/workloads/{id}";
pub const INCIDENTS: &str = "/console/incidents";
pub const REVOCATION: &str = "/console/revocations/{id}";
pub const OVERVIEW: &str = "/console/overview";
pub const TIME_ZONE: &str = "/console/time-zone";
pub const EVIDENCE: &str = "/console/evidence/{id}";
pub const LEDGER: &str = "/console/ledger";
pub const AGENTS: &str = "/console/agents";
pub const IDENTITY: &str = "/console/agents/{id}/identity";
pub const ITEMS: &str = "/console/items";
pub const ITEM: &str = "/console/items/{id}";
pub const REPORT: &str = "/console/report";

pub const REVOKE: &str = "/console/revoke";
pub const FORGET: &str = "/console/items/{id}/forget";
pub const CANCEL: &str = "/console/runs/{id}/cancel";
pub const SETTLE: &str = "/console/runs/{id}/settle";
pub const DISCONNECT: &str = "/console/disconnect";

pub const SIGN_IN: &str = "/console/sign-in/{id}";
pub const CALLBACK: &str = "/console/callback/{id}";
pub const SIGN_OUT: &str = "/console/sign-out";
pub const STYLE: &str = "/console/style.css";
pub const ICON: &str = "/console/icon.svg";

pub(crate) fn query(path: &str, pairs: &[(&str, &str)]) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(pairs).unwrap_or_default())
}
