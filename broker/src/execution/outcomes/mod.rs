//! Recording what came of a grant, whether it is reported on time, late or never.

mod resolve;
pub(super) mod settlement;

use std::sync::Arc;

use surety_base::Code;
use surety_credentials::{PeerCertificate, Providers, VerifiedWorkload};
use surety_project::model;
use surety_protocol::CallState;
use surety_protocol::agent::tool::Effect;
use surety_protocol::runtime::call::{Next, Outcome, OutcomeReport};
use surety_store::{
    CallGrant, FactSlot, Holder, Reader, RunChange, RunState, Source, Store, StoredCall,
};

use crate::execution::alerts::Alerts;
use crate::execution::claims::{has_claim, spoken_for};
use crate::execution::lifecycle::Lifecycle;
use crate::execution::lifecycle::step::{advance, record_outcome, unknown_outcome};
use crate::execution::outcomes::settlement::{Settlement, head_of};
use crate::execution::views::Views;
use crate::failure::{Failure, Result, refuse, until_committed};
use crate::state::commits::Commits;
use crate::state::workloads::Workloads;

/// How often a request that is safe to repeat is sent before its outcome counts as unknown.
const MAX_SENDS: u32 = 3;

/// What stays in the totals for a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cost {
    /// The service never got it.
    Nothing,
    /// The service refused it. It counts in `calls`, or an agent could try without end.
    TheCall,
    Everything,
}

pub(crate) struct Outcomes {
    pub(super) store: Store,
    pub(super) providers: Arc<Providers>,
    pub(super) commits: Arc<Commits>,
    pub(super) alerts: Arc<Alerts>,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) views: Arc<Views>,
    pub(super) workloads: Arc<Workloads>,
}

/// An outcome that is ready to commit.
pub(crate) struct Recorded {
    pub(crate) change: RunChange,
    /// As the change stores it, if it is a lookup.
    pub(crate) call: StoredCall,
    next: Next,
}

impl Outcomes {
    pub(crate) async fn report(
        &self,
        certificate: &PeerCertificate,
        report: &OutcomeReport,
    ) -> Result<Next> {
        match self
            .try_report(certificate, report, Source::Cache)
            .await
            .map_err(|it| it.given(Source::Cache))
        {
            Err(Failure::Conflict) => {
                until_committed(|| self.try_report(certificate, report, Source::Database)).await
            }
            done => done,
        }
    }

    async fn try_report(
        &self,
        certificate: &PeerCertificate,
        report: &OutcomeReport,
        source: Source,
    ) -> Result<Next> {
        let reader = &self.store.reader(&certificate.tenant, source);
        let (workload, _) = self.workloads.authenticate(certificate, reader).await?;
        match self.record(reader, &workload, report).await? {
            Some(Recorded { mut change, next, .. }) => {
                change.change.require_all_read_by(reader);
                self.commits.commit(change).await.map(|_| next)
            }
            None if source == Source::Cache => Err(Failure::Conflict),
            None => Ok(Next::AskAgain),
        }
    }

    /// `None` if it has been reported before. Needs no live claim: whoever was given a credential may always say what it did with it.
    pub(crate) async fn record(
        &self,
        reader: &Reader<'_>,
        workload: &VerifiedWorkload,
        report: &OutcomeReport,
    ) -> Result<Option<Recorded>> {
        let run = spoken_for(workload, &report.claim, reader.run(&report.claim.run).await?)?;
        let claim = report.claim.number;
        let slot = report.fact.clone().map(|name| FactSlot { name, claim });
        let is_reporter =
            |holder: &Holder| holder.claim == claim && holder.workload == workload.id();
        let calls = self.store.calls(&run, report.step).await?;
        let granted = calls
            .into_iter()
            .find(|call| call.fact == slot)
            .and_then(|call| Some((call.grant.clone()?, call)));
        let Some((mut grant, mut call)) =
            granted.filter(|(grant, _)| grant.holders.iter().any(is_reporter))
        else {
            return refuse(Code::WrongIdentity, "this call was not granted to this claim");
        };
        if grant.holders.iter().all(|holder| holder.reported || !is_reporter(holder)) {
            return Ok(None);
        }
        grant.holders.iter_mut().for_each(|holder| holder.reported |= is_reporter(holder));

        let mut has_stale_token = false;
        if report.outcome.status() == Some(401) {
            let forgetting = self.providers.forget_access_tokens(
                &run.tenant,
                &run.spec.user.person,
                &grant.service,
            );
            // If this fails, the cached token is only refused once more.
            has_stale_token = forgetting.await.unwrap_or(false);
        }

        let on_time = has_claim(workload, &report.claim, &run) && call.state == CallState::Granted;
        let mut change = RunChange::new(run);
        if let Some(steps) = &mut change.run.state.parallel {
            steps.note_twins(report.step, report.twins);
        }
        if let Some(session) = report.session.clone().filter(|_| on_time) {
            change
                .run
                .state
                .mcp_sessions
                .insert(RunState::session_key(&grant.service, &grant.request.url), session);
        }
        let settlement = Settlement::of(&report.outcome, &call, &grant);
        let is_latest = grant.holders.last().is_some_and(is_reporter);
        // A success is final, whichever send it answers. Anything else speaks only for its own send.
        let is_news = match settlement {
            _ if grant.succeeded => false,
            Settlement::Succeeded(_) => true,
            Settlement::Unknown(_) => is_latest && call.state == CallState::Granted,
            _ => is_latest,
        };
        if !is_news {
            call.grant = Some(grant);
        } else if has_stale_token && on_time && grant.holders.len() == 1 {
            // The service did nothing, so the call stays granted, and is sent once more with a refreshed token.
            grant.in_flight_until = None;
            call.grant = Some(grant);
        } else {
            let was_slow =
                grant.request.is_model && matches!(report.outcome, Outcome::TimedOut { .. });
            self.settle(&mut change, &mut call, &mut grant, settlement, on_time && !was_slow)?;
            call.head = head_of(&report.outcome, &call);
        }
        record_outcome(
            &mut change,
            &call,
            Some(workload.acting_under(claim)),
            Some(report.outcome.clone()),
            !on_time,
        )?;

        let next = if on_time {
            advance(&mut change, &mut call)?
        } else {
            if call.fact.is_none()
                && !change.run.state.has_ended_step(call.step)
                && !call.needs_a_person()
            {
                self.lifecycle.go_on_after(&mut change, call.step).await?;
            }
            change.put_call(&call)?;
            Next::AskAgain
        };
        Ok(Some(Recorded { change, call, next }))
    }

    /// Applies the settlement to the call, and corrects what it is charged.
    pub(crate) fn settle(
        &self,
        change: &mut RunChange,
        call: &mut StoredCall,
        grant: &mut CallGrant,
        settlement: Settlement,
        may_resend: bool,
    ) -> Result<()> {
        let cost = match settlement {
            Settlement::Unsent(_) => Cost::Nothing,
            Settlement::Rejected(_) => Cost::TheCall,
            _ => Cost::Everything,
        };
        grant.succeeded = matches!(settlement, Settlement::Succeeded(_));
        match &settlement {
            Settlement::Succeeded(reply) => meter(change, grant, reply),
            Settlement::Rejected(why) if why.code == Code::ToolChanged => {
                self.alerts.raise_alert(change, Some(call.step), Some(why))?
            }
            _ => {}
        }
        (call.state, call.reply, call.reason) = match settlement {
            Settlement::Succeeded(reply) => (CallState::Done, Some(reply), None),
            Settlement::Failed(why) | Settlement::Rejected(why) => {
                (CallState::Done, None, Some(why))
            }
            Settlement::Unsent(why) => (CallState::Unsent, None, Some(why)),
            Settlement::Unknown(why) => {
                grant.unknown_sends += 1;
                // Part of a stream may have been passed on.
                let is_repeatable = grant.request.effect != Effect::Once && !grant.request.stream;
                if may_resend && is_repeatable && grant.unknown_sends < MAX_SENDS {
                    (CallState::Granted, None, None)
                } else {
                    (CallState::Unknown, None, Some(unknown_outcome(call, &why)))
                }
            }
        };
        if grant.holders.iter().all(|holder| holder.reported) {
            grant.in_flight_until = None;
        }
        set_cost(change, grant, cost);
        call.grant = Some(grant.clone());
        Ok(())
    }
}

/// Replaces a model call's estimate with what its reply says that it used. After a lost send the estimate stays.
fn meter(change: &mut RunChange, grant: &mut CallGrant, reply: &str) {
    let is_exact =
        grant.charges.iter().any(|it| it.estimated) && grant.charged && grant.unknown_sends == 0;
    let Some(used) = is_exact.then(|| model::usage(reply)).flatten() else { return };
    change.add_to_totals(grant.charges.iter().filter(|it| it.estimated), |estimate| {
        i128::from(used) - estimate
    });
    grant.charges.iter_mut().filter(|it| it.estimated).for_each(|charge| charge.amount = used);
}

/// Gives back what the call did not cost, or charges it again when a late outcome shows that it did.
fn set_cost(change: &mut RunChange, grant: &mut CallGrant, cost: Cost) {
    let (charged, counted) = (cost == Cost::Everything, cost != Cost::Nothing);
    let before = [
        std::mem::replace(&mut grant.charged, charged),
        !std::mem::replace(&mut grant.uncounted, !counted),
    ];
    for ((before, after), counts_calls) in
        before.into_iter().zip([charged, counted]).zip([false, true])
    {
        let changed = grant.charges.iter().filter(|it| {
            before != after && it.counter.is_refundable() && it.counts_calls == counts_calls
        });
        change.add_to_totals(changed, |amount| if after { amount } else { -amount });
    }
}
