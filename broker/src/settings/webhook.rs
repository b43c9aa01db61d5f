//! A `[webhooks.NAME]` table of `broker.toml`.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use surety_base::TenantId;
use url::Url;

use crate::settings::read_peer;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookSettings {
    pub(crate) url: Url,
    ca: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) ca_pem: Option<String>,
    /// Whose messages it gets. A broker with one tenant needs none.
    pub(crate) tenant: Option<TenantId>,
    #[serde(default = "usual_events")]
    pub(crate) events: Vec<WebhookEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WebhookEvent {
    Wait,
    Alert,
    WaitEnded,
    RunEnded,
}

impl WebhookEvent {
    pub(crate) fn urn(self) -> &'static str {
        match self {
            Self::Wait => "urn:surety:event:wait",
            Self::Alert => "urn:surety:event:alert",
            Self::WaitEnded => "urn:surety:event:wait_ended",
            Self::RunEnded => "urn:surety:event:run_ended",
        }
    }
}

/// A receiver that pages somebody for each message must ask for the others.
fn usual_events() -> Vec<WebhookEvent> {
    vec![WebhookEvent::Wait, WebhookEvent::Alert]
}

impl WebhookSettings {
    /// Checks the table and reads its `ca`. An error has the wrong key, and why.
    pub(crate) fn complete<E: std::fmt::Display>(
        &mut self,
        only_tenant: Option<&TenantId>,
        read: impl Fn(&Path) -> std::result::Result<String, E>,
    ) -> std::result::Result<(), (&'static str, String)> {
        let whose = "this broker has several tenants: set `tenant` to the one whose events this webhook gets";
        self.tenant =
            Some(self.tenant.as_ref().or(only_tenant).ok_or(("tenant", whose.to_owned()))?.clone());
        self.ca_pem = read_peer(&self.url, self.ca.as_deref(), read)?;
        Ok(())
    }
}
