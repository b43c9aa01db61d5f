//! Queuing a message for webhooks, in the transaction that causes it. It holds ids and none of a run's data.

use serde_json::{Value, json};
use surety_base::EntryId;
use surety_store::RunChange;

use crate::failure::Result;
use crate::settings::Settings;
use crate::settings::webhook::WebhookEvent;

/// `id` becomes the message's `jti`.
pub(crate) fn announce(
    settings: &Settings,
    change: &mut RunChange,
    id: &EntryId,
    kind: WebhookEvent,
    mut event: Value,
) -> Result<()> {
    let RunChange { run, change, .. } = change;
    let common = [
        ("tenant", json!(run.tenant)),
        ("simulated", json!(run.state.simulated)),
        ("run", json!(run.id)),
        ("at", json!(run.now)),
    ];
    if let Some(members) = event.as_object_mut() {
        members.extend(common.map(|(name, value)| (name.to_owned(), value)));
    }
    let mut interested = settings
        .webhooks
        .iter()
        .filter(|(_, it)| it.tenant.as_ref() == Some(&run.tenant) && it.events.contains(&kind));
    Ok(interested
        .try_for_each(|(name, _)| change.queue_delivery(name, id, &json!({kind.urn(): event})))?)
}

/// For the runs and waits that the change ends. Each call through a gateway is a run, whose caller has its result.
pub(super) fn announce_endings(settings: &Settings, change: &mut RunChange) -> Result<()> {
    for (wait, kind, status) in std::mem::take(&mut change.ended_waits) {
        let event = json!({"wait": wait, "kind": kind, "status": status});
        announce(settings, change, &EntryId::generate(), WebhookEvent::WaitEnded, event)?;
    }
    let (spec, state) = (&change.run.spec, &change.run.state);
    if change.ends_the_run() && spec.caller().is_none() {
        let parent = spec.delegation.as_ref().and_then(|it| it.parent());
        let event = json!({"status": state.status(), "code": state.reason.as_ref().map(|it| &it.code), "agent": spec.agent.name, "parent": parent});
        announce(settings, change, &EntryId::generate(), WebhookEvent::RunEnded, event)?;
    }
    change.relatives.iter_mut().try_for_each(|relative| announce_endings(settings, relative))
}
