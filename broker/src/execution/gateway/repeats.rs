//! Telling a retry from a new action. MCP clients send a lost request again with nothing to mark it,
//! so an identical call gets the stored result, until the caller has shown that it moved on.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use surety_base::{Code, Digest, Refusal, RunId, TenantId, Timestamp};
use surety_policy::{Action, Rules};
use surety_project::capability::{Capability, Performer};
use surety_project::manifest::GatewaySettings;
use surety_protocol::RunStatus;
use surety_protocol::agent::tool::Effect;
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::gateway::{GatewayRequest, Relayed};
use surety_store::{Change, GatewayCall, Release, RunChange, StoredCall, StoredRun};

use crate::execution::gateway::Gateway;
use crate::failure::Result;
use crate::identity::users::SignedIn;

/// A call at a gateway, in the form that identical ones share.
pub(super) struct Identified {
    pub(super) relayed: Relayed,
    pub(super) gateway_call: GatewayCall,
    pub(super) acts: bool,
    /// The call's `action` digest as it would be without `surety_repeat`.
    pub(super) plain_action: Digest,
    /// Set when the caller gave an idempotency key.
    pub(super) seed: Option<Digest>,
    /// Its resources, or its service if it names none.
    scopes: Vec<String>,
}

impl Gateway {
    pub(super) fn identify(
        &self,
        user: &SignedIn,
        release: &Release,
        settings: &GatewaySettings,
        rules: &Rules,
        call: &GatewayRequest,
    ) -> Identified {
        let by_tool_name =
            rules.project().capabilities.keys().find(|name| name.tool_name() == call.capability);
        let name = by_tool_name.map_or(call.capability.as_str(), |name| name.as_str());
        // A sub-agent can act, whatever `effect` its own capability declares.
        let acts = |it: &&Capability| {
            it.effect != Effect::Read || matches!(it.performer, Performer::Agent(_))
        };
        let capability = rules.capability(name).ok().map(|(_, it)| it).filter(acts);
        // A model's request is passed on as it is written.
        let is_model = rules.capability(name).is_ok_and(|(_, it)| it.model().is_some());
        let canonical = (!is_model).then(|| StrictJson::canonical(&call.arguments).ok()).flatten();
        let arguments = canonical.map_or_else(|| call.arguments.clone(), String::from);
        let read = capability.and_then(|it| Some((rules.action(name, &arguments).ok()?, it)));
        let mut scopes = read.as_ref().map(|(action, it)| action.scopes(it)).unwrap_or_default();
        if scopes.len() > 1 {
            scopes.pop();
        }

        let (gateway, digest) =
            (release.agent.name.as_str(), |fields: &[&str]| self.store.secret_digest(fields));
        let caller = digest(&["caller", user.person.as_str(), &user.client, gateway]);
        let mut call_fields =
            vec![name, &arguments, call.idempotency_key.as_deref().unwrap_or_default()];
        let action_of = |fields: &[&str]| digest(&[&["action", &caller.to_hex()], fields].concat());
        let plain_action = action_of(&call_fields);
        call_fields.extend(call.repeat.as_deref());
        let action = action_of(&call_fields);
        // Derived from the subject and not the pseudonym, since a restore can lose a new user's pseudonym.
        let whose = [
            "gateway seed",
            user.account.tenant.as_str(),
            &user.account.subject,
            &user.client,
            gateway,
        ];
        let seed = call
            .idempotency_key
            .as_ref()
            .filter(|key| !key.is_empty())
            .map(|_| digest(&[&whose, &call_fields[..]].concat()));
        let (window, client) = (
            Duration::from_secs(settings.window_seconds.get()),
            digest(&["client", &user.client]).to_hex(),
        );
        let marks =
            [&call.idempotency_key, &call.repeat].map(|it| it.as_deref().unwrap_or_default());
        let mut likenesses = Vec::from_iter(read.iter().flat_map(|(action, _)| {
            let (caller, essentials) = (caller.to_hex(), essentials(action).to_string());
            [marks, ["", ""]]
                .map(|[key, repeat]| digest(&["likeness", &caller, name, &essentials, key, repeat]))
        }));
        likenesses.dedup();
        let relayed = Relayed { capability: name.to_owned(), arguments };
        Identified {
            relayed,
            gateway_call: GatewayCall { caller, action, window, client, likenesses },
            acts: capability.is_some(),
            plain_action,
            seed,
            scopes,
        }
    }

    /// Whether `request` gets the result of `run`, which an identical one began and which last changed at `touched`.
    pub(super) async fn still_stands(
        &self,
        run: &StoredRun,
        touched: Timestamp,
        request: &Identified,
    ) -> Result<bool> {
        let status = run.state.status();
        if !status.has_ended() {
            // A read is made again, unless it has been waiting for this very request.
            return Ok(request.acts
                || status == RunStatus::Waiting
                || (status == RunStatus::Queued && run.state.claim > 0));
        } else if run.has_an_uncollected_result() {
            return Ok(true);
        } else if !request.acts || !self.may_have_acted(run).await? {
            return Ok(false);
        } else if self.unsettled_action(run).await?.is_some() {
            return Ok(true);
        }
        Ok(match run.state.received {
            // With an idempotency key, the stored result holds for ever.
            _ if request.seed.is_some() => true,
            _ if run.now >= touched + request.gateway_call.window => false,
            Some(received) => !self.store.has_acted_since(run, &request.scopes, received).await?,
            None => true,
        })
    }

    /// A refusal if the run or a sub-agent has an action whose outcome is unknown. Cancelling a run settles nothing.
    pub(super) async fn unsettled_action(&self, run: &StoredRun) -> Result<Option<Refusal>> {
        if run.state.status() == RunStatus::Completed {
            return Ok(None);
        }
        let actions =
            self.lifecycle.actions_below(&run.tenant, std::slice::from_ref(&run.id)).await?;
        Ok(actions.iter().find(|(_, call)| call.needs_a_person()).map(|(id, call)| {
            let why = format!(
                "`{}` may or may not have taken effect: a person must settle the run {id}",
                call.capability
            );
            Refusal::new(Code::OutcomeUnknown, why)
        }))
    }

    /// What the caller is told of a run that has failed: also what it did, or may have done.
    pub(super) async fn failure_of(&self, run: &StoredRun, mut reason: Refusal) -> Result<Refusal> {
        if let Some(unknown) = self.unsettled_action(run).await? {
            return Ok(unknown);
        }
        reason.message += &self.lifecycle.describe_partial_work(run).await?;
        Ok(reason)
    }

    /// Records that the caller has received the run's result, and raises their label to its class.
    pub(super) async fn note_receipt(&self, run: &StoredRun) -> Result<()> {
        // The user may have reset their label since the call began.
        if let Some(gateway_call) = run.spec.caller()
            && run.state.status().has_ended()
            && self.store.label_of(run, gateway_call).await? < run.state.label
        {
            let mut change = Change::new(&run.tenant);
            change.raise_label(run);
            self.store.commit(change).await?;
        }
        let only_reads = |call: &StoredCall| {
            call.waited.child.is_none()
                && call.grant.as_ref().is_some_and(|it| it.request.effect == Effect::Read)
        };
        if run.state.status().has_ended()
            && run.state.received.is_none()
            && (run.has_an_uncollected_result()
                || !self.store.calls(run, 0).await?.iter().all(only_reads))
        {
            let mut change = RunChange::new(run.clone());
            change.run.state.received = Some(run.now);
            self.store.commit_run(change).await?;
        }
        Ok(())
    }

    /// Two identical requests at once make the same id, so one of them finds the other's run.
    pub(super) async fn next_run_id(
        &self,
        tenant: &TenantId,
        gateway_call: &GatewayCall,
        earlier: Option<&StoredRun>,
    ) -> Result<RunId> {
        let after = earlier.map_or("", |run| run.id.as_str());
        let mut id = RunId::from_cause(self.store.secret_digest(&[
            "visit",
            &gateway_call.action.to_hex(),
            after,
        ]));
        while self.store.is_run_id_taken(tenant, &id).await?
            && self.store.run(tenant, &id).await?.is_none()
        {
            // That run has been erased.
            id = RunId::from_cause(self.store.secret_digest(&["visit", id.as_str()]));
        }
        Ok(id)
    }

    async fn may_have_acted(&self, run: &StoredRun) -> Result<bool> {
        let calls = self.store.calls(run, 0).await?;
        let acted = |call: &StoredCall| {
            call.waited.child.is_some() || call.grant.as_ref().is_some_and(|grant| grant.charged)
        };
        Ok(run.state.output.is_some() || calls.iter().filter(|call| call.fact.is_none()).any(acted))
    }
}

/// What near-duplicates share: the same amounts for the same resources, or else the same arguments but for empty ones.
fn essentials(action: &Action) -> Value {
    if action.resources.is_empty() || action.amounts.is_empty() {
        return without_empty_members(action.arguments.value());
    }
    let resources: BTreeSet<_> = action.resources.iter().map(|it| it.folded()).collect();
    json!([resources, action.amounts, action.currencies])
}

fn without_empty_members(value: &Value) -> Value {
    let is_empty = |it: &Value| it.is_null() || it == "" || *it == json!([]) || *it == json!({});
    match value {
        Value::Object(members) => {
            let kept =
                members.iter().map(|(name, value)| (name.clone(), without_empty_members(value)));
            Value::Object(kept.filter(|(_, value)| !is_empty(value)).collect())
        }
        Value::Array(items) => items.iter().map(without_empty_members).collect(),
        other => other.clone(),
    }
}

/// The retry of a call that failed reaches the service with the same idempotency key, unless a repeat has since succeeded with that key.
pub(super) fn seed_of_retry(
    identical: Option<&StoredRun>,
    latest: Option<&StoredRun>,
) -> Option<Digest> {
    let completed = |run: &&StoredRun| run.state.status() == RunStatus::Completed;
    let spent = latest.filter(completed).and_then(|run| run.spec.seed);
    let failed = identical
        .into_iter()
        .chain(latest)
        .filter(|run| run.state.status().has_ended() && !completed(run));
    failed.filter_map(|run| run.spec.seed).find(|seed| Some(*seed) != spent)
}
