//! Alerts, and the messages that announce them and each wait.

use std::sync::Arc;

use serde_json::json;
use surety_base::{Code, EntryId, Refusal};
use surety_ledger::Event;
use surety_protocol::{Alert, AlertPage};
use surety_store::{RunChange, Store, StoredWait};

use crate::failure::Result;
use crate::identity::users::{INCIDENT_READERS, SignedIn};
use crate::settings::Settings;
use crate::settings::webhook::WebhookEvent;
use crate::state::announcements::announce;

pub(crate) struct Alerts {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
}

impl Alerts {
    pub(crate) async fn list_alerts(
        &self,
        user: &SignedIn,
        before: Option<i64>,
    ) -> Result<AlertPage> {
        user.require_role(&INCIDENT_READERS, "reading alerts")?;
        Ok(self.store.alerts(&user.account.tenant, before).await?)
    }

    /// Raises an alert for an attempt at what was never delegated, and none for an ordinary no.
    pub(crate) fn alert_if_out_of_bounds(
        &self,
        change: &mut RunChange,
        step: Option<u32>,
        reason: &Refusal,
    ) -> Result<()> {
        match reason.code {
            Code::OutsidePurpose
            | Code::OutsideDelegation
            | Code::OutsideProfile
            | Code::NotDeclared
            | Code::UnknownCapability
            | Code::MissingRole
            | Code::LimitExceeded
            | Code::DelegationExpired
            | Code::AboveClearance
            | Code::TooDeep
            | Code::Guardrail
            | Code::ApprovalRejected => self.raise_alert(change, step, Some(reason)),
            _ => Ok(()),
        }
    }

    pub(crate) fn raise_alert(
        &self,
        change: &mut RunChange,
        step: Option<u32>,
        reason: Option<&Refusal>,
    ) -> Result<()> {
        let (entry, alert) =
            (EntryId::generate(), Alert::new(change.run.now, change.run.id.clone(), step, reason));
        change.change.add_alert(&alert)?;
        announce(&self.settings, change, &entry, WebhookEvent::Alert, json!(alert))?;
        let mut alert = alert;
        alert.run = change.run.ledger_id();
        Ok(change.record(entry, Event::Alert { alert }, None)?)
    }

    /// Queues a webhook message when a wait opens, and when a question is asked or answered on it.
    pub(crate) fn announce_wait(
        &self,
        change: &mut RunChange,
        entry: &EntryId,
        wait: &StoredWait,
    ) -> Result<()> {
        let event = json!({
            "wait": wait.id(),
            "link": self.settings.link_to(wait.id()),
            "kind": wait.kind,
            "act": wait.notes.last().map_or("open", |note| note.act.as_str()),
            "capability": wait.input.action.capability,
            "risk": wait.risk,
            "roles": wait.roles,
            "expires": wait.approval.expires,
        });
        announce(&self.settings, change, entry, WebhookEvent::Wait, event)
    }
}
