//! Telling a machine's token from a person's. No standard marks one, so each issuer's own sign is looked for.

use serde_json::Value;

use super::claims::client;

/// Only workloads' tokens have these: GitHub Actions', GitLab CI's, Kubernetes', and Keycloak's service accounts'.
const WORKLOAD_CLAIMS: [&str; 4] = ["workflow_ref", "pipeline_id", "kubernetes.io", "clientHost"];

pub(super) fn is_a_machines(claims: &Value) -> bool {
    let text = |name: &str| claims.get(name).and_then(Value::as_str).unwrap_or_default();
    // RFC 9068 makes the client its own subject. Entra does the same with the client's object id.
    let is_its_own_subject =
        !text("sub").is_empty() && [client(claims), text("oid")].contains(&text("sub"));
    is_its_own_subject
        || text("idtyp") == "app"
        || ["gty", "grant_type"].iter().any(|it| text(it).replace('-', "_") == "client_credentials")
        || text("sub").ends_with("@clients")
        || text("preferred_username").starts_with("service-account-")
        || text("email").ends_with(".gserviceaccount.com")
        || WORKLOAD_CLAIMS.iter().any(|it| claims.get(it).is_some())
}
