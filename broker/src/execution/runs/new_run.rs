//! A new run and its edge, whether a user, a standing delegation or a parent asks for it.

use std::collections::BTreeSet;

use surety_base::{Bytes, Code, Digest, EntryId, PersonId, Refusal, TenantId, Timestamp, random};
use surety_ledger::{Event, Private};
use surety_policy::User;
use surety_protocol::authority::Authority;
use surety_protocol::authority::delegation::{Delegation, Edge, Fraction, Grantee, Window};
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::claim::{REPLAY_VERSION, RunMode, RunStart};
use surety_protocol::runtime::gateway::NO_REPLAY;
use surety_protocol::runtime::trace::Trace;
use surety_protocol::{RunRequest, Target};
use surety_store::{GatewayCall, Release, RunChange, RunSpec};

use crate::execution::runs::chat::Continuation;
use crate::execution::runs::{Runs, request_digest};
use crate::failure::{Failure, Result, refuse};
use crate::state::bundles::CompiledBundle;

pub(crate) struct NewRun<'a> {
    user: User,
    subject: &'a str,
    request: &'a RunRequest,
    input: StrictJson,
    release: Release,
    authority: std::result::Result<Authority, Refusal>,
    now: Timestamp,
    pub(crate) ancestors: Vec<Edge>,
    pub(crate) trust: Fraction,
    pub(crate) instigators: BTreeSet<PersonId>,
    pub(crate) inherited: Vec<Target>,
    pub(crate) trigger: Option<PersonId>,
    /// With the window that its limits count in.
    pub(crate) gateway_call: Option<(GatewayCall, Window)>,
    pub(crate) gateway_call_above: Option<GatewayCall>,
    pub(crate) trace: Option<Trace>,
    /// For its idempotency keys. Without it, they follow from the user's subject and the run's id.
    pub(crate) seed: Option<Digest>,
    /// See [`RunSpec::counts_with`].
    pub(crate) counts_with: Option<EntryId>,
    /// Whether its parent is `contained`.
    pub(crate) contained: bool,
    pub(super) continuation: Option<Continuation>,
}

impl<'a> NewRun<'a> {
    /// A run that is the first edge of its chain.
    pub(crate) fn new(
        user: User,
        subject: &'a str,
        request: &'a RunRequest,
        input: StrictJson,
        release: Release,
        authority: std::result::Result<Authority, Refusal>,
        now: Timestamp,
    ) -> Self {
        let (ancestors, instigators, inherited, trigger, gateway_call, gateway_call_above, trace) =
            Default::default();
        Self {
            user,
            subject,
            request,
            input,
            release,
            authority,
            now,
            ancestors,
            trust: Fraction::of::<1000>(),
            seed: None,
            counts_with: None,
            contained: false,
            continuation: None,
            instigators,
            inherited,
            trigger,
            gateway_call,
            gateway_call_above,
            trace,
        }
    }
}

impl Runs {
    /// The change that stores the run: queued, or denied with its reason.
    pub(crate) async fn prepare(
        &self,
        tenant: &TenantId,
        bundle: &CompiledBundle,
        new_run: NewRun<'_>,
    ) -> Result<RunChange> {
        let NewRun {
            user,
            subject,
            request,
            input,
            release,
            authority,
            now,
            ancestors,
            trust,
            instigators,
            inherited,
            trigger,
            gateway_call,
            gateway_call_above,
            trace,
            seed,
            counts_with,
            contained,
            continuation,
        } = new_run;
        let contained = contained || release.agent.is_process;
        let (gateway_call, window) = gateway_call.unzip();
        if release.gateway.is_some() != gateway_call.is_some() {
            return refuse(
                Code::InvalidRequest,
                format!("`{}` is a gateway: it is called, and cannot be run", release.agent.name),
            );
        }
        if self.store.is_run_id_taken(tenant, &request.id).await? {
            return match self.store.run(tenant, &request.id).await? {
                Some(_) => Err(Failure::Conflict),
                None => refuse(
                    Code::WrongState,
                    format!("the id `{}` was that of an erased run: use a new one", request.id),
                ),
            };
        }
        let replay_version = if gateway_call.is_some() { NO_REPLAY } else { REPLAY_VERSION };
        let (what, text) =
            continuation.as_ref().map_or(("input", input.text()), |it| ("chat", &it.input));
        if text.len() > release.limits.message_bytes() {
            let most = release.limits.message_kib.get();
            return refuse(
                Code::TooLarge,
                format!("the {what} is over the agent's `limits.message_kib`, {most}"),
            );
        }
        let (entry, parent) =
            (EntryId::generate(), ancestors.last().map(|edge| edge.entry.clone()));
        let depth =
            ancestors.iter().filter(|edge| matches!(edge.to, Grantee::Run { .. })).count() as u32;
        let label = authority
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|authority| {
                let own = bundle.rules.admit_input(&request.purpose, &release.agent, &input)?;
                continuation
                    .as_ref()
                    .map_or(Ok(own), |it| it.admit(own, release.agent.clearance, authority))
            })
            .and_then(|label| bundle.check_cleared(tenant, label));
        let to = Grantee::Run {
            id: request.id.clone(),
            agent: release.agent.name.clone(),
            digest: release.agent.digest,
            window,
        };
        let own =
            authority.ok().map(|authority| Edge { to, entry: entry.clone(), authority, trust });
        let mut spec = RunSpec {
            user,
            instigators,
            inherited,
            agent: release.agent.clone(),
            purpose: request.purpose.clone(),
            delegation: own.map(|own| Delegation {
                purpose: request.purpose.clone(),
                ancestors,
                own,
            }),
            delegation_entry: entry.clone(),
            request: request_digest(request)?,
            limits: release.limits,
            gateway_call,
            gateway_call_above,
            trace: trace.unwrap_or_else(Trace::generate),
            seed: seed.or_else(|| {
                Some(self.store.secret_digest(&[
                    "seed",
                    tenant.as_str(),
                    subject,
                    request.id.as_str(),
                ]))
            }),
            counts_with,
            has_alias: request.id.is_chosen(),
            conversation: request.conversation.clone(),
            mode: RunMode { continues: continuation.is_some(), streams: request.stream },
            created: now,
        };
        // What the chat has read may since have been revoked or forgotten.
        let sources = continuation.iter().flat_map(|it| it.lineage.closing_targets());
        let targets: Vec<_> = spec.targets().into_iter().chain(sources).collect();
        let label = self
            .revocations
            .covering(tenant, &targets)
            .await?
            .map_or(label, |revocation| Err(revocation.refusal()));
        let reason = label.as_ref().err().cloned();
        spec.delegation = spec.delegation.filter(|_| reason.is_none());
        // A denied run has no lineage, so `forget` would not find a copy of the chat there.
        let continuation = continuation.filter(|_| reason.is_none());
        spec.mode.continues = continuation.is_some();

        let event = Event::Delegation {
            by: spec.user.person.clone(),
            parent,
            depth,
            trigger,
            agent: release.agent.name,
            digest: release.agent.digest,
            release: release.entry,
            bundle: bundle.version(),
            assurance: spec.assurance(contained),
            refused: reason.as_ref().map(|reason| reason.code.clone()),
        };
        let private = Private::Delegation {
            user: spec.user.clone(),
            request: Box::new(request.clone()),
            delegation: spec.delegation.clone().map(Box::new),
            reason: reason.clone(),
        };
        let seed = Bytes(random::bytes::<32>().into());
        let (input, lineage) = continuation
            .map_or_else(|| (input.into(), Default::default()), |it| (it.input, it.lineage));
        let start = RunStart {
            input,
            seed,
            at: now,
            limits: release.limits,
            replay_version,
            mode: spec.mode,
        };
        let mut change = self.store.new_run(tenant, &request.id, spec, subject, &start)?;
        change.change.require_bundle(bundle.version());
        (change.run.state.contained, change.run.state.lineage) = (contained, lineage);
        change.run.state.simulated = bundle.trusts_a_simulator();
        change.record(entry, event, Some(private))?;
        match label {
            Ok(label) => {
                change.run.state.label = label;
                let (spec, lineage) = (&change.run.spec, &mut change.run.state.lineage);
                if spec.gateway_call.is_some() && bundle.rules.project().keeps_items(&spec.purpose)
                {
                    spec.delegation.iter().for_each(|it| lineage.assume_all_of(&it.own.authority));
                }
                if bundle.rules.project().has_items() {
                    change.note_caller_lineage()?;
                }
                change.change.require_unrevoked(&targets);
            }
            Err(reason) => {
                self.alerts.alert_if_out_of_bounds(&mut change, None, &reason)?;
                change.run.state.deny(reason);
            }
        }
        Ok(change)
    }
}
