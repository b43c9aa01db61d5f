//! The broker's routes. Those with `{...}` take that one parameter.

pub const JWKS: &str = "/.well-known/jwks.json";
pub const OAUTH_METADATA: &str = "/.well-known/oauth-authorization-server";
pub const OIDC_METADATA: &str = "/.well-known/openid-configuration";
pub const TOKEN: &str = "/v1/oauth/token";
pub const INTROSPECTION: &str = "/v1/oauth/introspect";
pub const TOKEN_REVOCATION: &str = "/v1/oauth/revoke";
pub const OPENAPI: &str = "/openapi.json";
pub const HEALTH: &str = "/healthz";
pub const READINESS: &str = "/readyz";
pub const METRICS: &str = "/metrics";
pub const LOGIN_OPTIONS: &str = "/v1/login-options";
pub const ACCOUNT: &str = "/v1/account";

pub const RUNS: &str = "/v1/runs";
pub const RUN: &str = "/v1/runs/{id}";
pub const RUN_CALLS: &str = "/v1/runs/{id}/calls";
pub const RUN_TRANSCRIPT: &str = "/v1/runs/{id}/transcript";
pub const RUN_EVENTS: &str = "/v1/runs/{id}/events";
pub const RUN_CANCEL: &str = "/v1/runs/{id}/cancel";
pub const RUN_RESOLVE: &str = "/v1/runs/{id}/resolve";
pub const RUN_ANSWER: &str = "/v1/runs/{id}/answer";
pub const WAITS: &str = "/v1/waits";
pub const APPROVALS: &str = "/v1/approvals";
pub const APPROVAL: &str = "/v1/approvals/{id}";
pub const STANDING_DELEGATIONS: &str = "/v1/standing-delegations";
pub const STANDING_DELEGATION: &str = "/v1/standing-delegations/{id}";
pub const STANDING_CONFIRM: &str = "/v1/standing-delegations/{id}/confirm";
pub const WATCH: &str = "/v1/watches/{id}";
pub const REVOCATIONS: &str = "/v1/revocations";
pub const REVOCATION_LIFT: &str = "/v1/revocations/{id}/lift";
pub const FEED: &str = "/v1/revocation-feed";
pub const SIGNALS: &str = "/v1/signals";
pub const ALERTS: &str = "/v1/alerts";
pub const ENTITLEMENTS: &str = "/v1/entitlements";
pub const SECRETS: &str = "/v1/secrets";
pub const SECRET: &str = "/v1/secrets/{id}";
pub const SERVICE_KEY: &str = "/v1/service-keys/{id}";
pub const CONNECTION: &str = "/v1/connections/{id}";
pub const CONSENT: &str = "/v1/connections/{id}/consent";
pub const REDIRECT_PORT: &str = "/v1/connections/{id}/port";
pub const LEASES: &str = "/v1/leases";
pub const LEASE_RETRY: &str = "/v1/leases/{id}/retry";
pub const LEASE_FORGET: &str = "/v1/leases/{id}/forget";
pub const INSTALLATIONS: &str = "/v1/installations";
pub const CHANGES: &str = "/v1/changes";
pub const CHANGE: &str = "/v1/changes/{id}";
pub const CHANGE_APPROVAL: &str = "/v1/changes/{id}/approve";
pub const CHANGE_REJECTION: &str = "/v1/changes/{id}/reject";
pub const MISSING_PIECES: &str = "/v1/missing-pieces";
pub const PIECE: &str = "/v1/pieces/{id}";
pub const LEDGER: &str = "/v1/ledger";
pub const CHECKPOINT: &str = "/v1/ledger/checkpoint";
pub const RUN_RECEIPT: &str = "/v1/runs/{id}/receipt";
pub const RUN_RECORDING: &str = "/v1/runs/{id}/recording";
pub const HOLDS: &str = "/v1/holds";
pub const ERASURES: &str = "/v1/erasures";
pub const ARTIFACT: &str = "/v1/artifacts/{id}";

pub const ITEMS: &str = "/v1/items";
pub const ITEM_CONTENT: &str = "/v1/items/{id}/content";
pub const ITEM_FORGET: &str = "/v1/items/{id}/forget";
pub const LABEL_RESET: &str = "/v1/label/reset";
pub const REPORT: &str = "/v1/report";
pub const REGISTRY: &str = "/v1/agents";
pub const AGENT_IDENTITY: &str = "/v1/agents/{id}/identity";
pub const ISSUER_DID: &str = "/.well-known/did.json";

pub const AGENT: &str = "/v1/agents/{id}";

pub const CHALLENGE: &str = "/v1/attestation/challenge";
pub const ACTIVATION: &str = "/v1/attestation/activation";
pub const EVIDENCE: &str = "/v1/attestation/evidence";

pub const WORK: &str = "/v1/runtime/work";
pub const DEFINITION: &str = "/v1/runtime/definitions/{id}";
pub const LATEST_RELEASE: &str = "/v1/runtime/releases/{id}";
pub const CLAIMS: &str = "/v1/runtime/claims";
pub const RENEWALS: &str = "/v1/runtime/renewals";
pub const LOSSES: &str = "/v1/runtime/losses";
pub const WATCHES: &str = "/v1/runtime/watches";
pub const RUNTIME_PIECE: &str = "/v1/runtime/pieces/{id}";
pub const CALL_KEYS: &str = "/v1/runtime/call-keys";
pub const CALLS: &str = "/v1/runtime/calls";
pub const LIVE_TEXT: &str = "/v1/runtime/text";
pub const OUTCOMES: &str = "/v1/runtime/outcomes";
pub const GATEWAY_TOOLS: &str = "/v1/runtime/gateway-tools";
pub const GATEWAY_CALLS: &str = "/v1/runtime/gateway-calls";
pub const GATEWAY_COMMANDS: &str = "/v1/runtime/gateway-commands";
pub const ISSUERS: &str = "/v1/runtime/issuers";
pub const HANDBACKS: &str = "/v1/runtime/handbacks";

/// `route` for one name, id or digest. Those types hold nothing that needs escaping.
pub fn with(route: &str, id: &impl std::fmt::Display) -> String {
    route.replace("{id}", &id.to_string())
}
