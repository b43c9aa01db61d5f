//! What only a process agent's runtime asks: a call's key, and what has become of a claim.

use std::time::Duration;

use surety_base::Code;
use surety_credentials::VerifiedWorkload;
use surety_protocol::RunStatus;
use surety_protocol::runtime::process::{
    CallClass, CallKey, ProcessClaim, SpelledCall, UnfinishedStep, Watch, Watched,
};
use surety_store::{RunChange, StoredCall, StoredRun};

use crate::execution::claims::{Claims, WORK_TIMEOUT, has_claim};
use crate::failure::{Result, refuse, until_committed};
use crate::state::bundles::CompiledBundle;

impl Claims {
    /// It decides and records nothing.
    pub(crate) async fn call_key(
        &self,
        workload: &VerifiedWorkload,
        call: &SpelledCall,
    ) -> Result<CallKey> {
        let release = match workload.identity().digest {
            Some(digest) => self.store.release(workload.tenant(), digest).await?,
            None => None,
        };
        let Some(release) = release else {
            return refuse(Code::WrongIdentity, "this identity is for no agent");
        };
        let bundle = self.bundles.for_workload(workload).await?;
        Ok(bundle.rules.call_key(&release.agent, &call.capability, &call.arguments))
    }

    pub(crate) async fn watch(
        &self,
        workload: &VerifiedWorkload,
        watch: &Watch,
    ) -> Result<Watched> {
        let is_own = |run: &StoredRun| {
            run.state.claim == watch.claim.number && run.state.holder == Some(workload.id())
        };
        let is_unchanged = |run: &StoredRun| match watch.is_suspended {
            true => is_own(run) && run.state.status() == RunStatus::Waiting,
            false => has_claim(workload, &watch.claim, run),
        };
        let timeout = Duration::from_millis(watch.wait_ms).min(WORK_TIMEOUT);
        until_committed(|| async {
            let read = || self.run_of(workload, &watch.claim);
            let run = self
                .wakeups
                .run_changed
                .wait(&watch.claim.run, timeout, read, |it| !is_unchanged(it))
                .await?;
            if is_unchanged(&run) {
                return Ok(Watched::Unchanged);
            }
            // A sub-agent may have raised the run's label.
            let clearance = self.bundles.for_workload(workload).await?.workload(workload).clearance;
            let is_free = is_own(&run)
                && run.state.status() == RunStatus::Queued
                && run.state.label <= clearance;
            let claim = if watch.is_suspended && is_free {
                self.give_claim(workload, run).await?
            } else {
                None
            };
            Ok(claim.map(Box::new).map_or(Watched::Lost, Watched::Resumed))
        })
        .await
    }

    /// Abandons what the earlier claim was reading, since the new one reads again. Any other call is dealt with when it is
    /// asked for again.
    pub(super) async fn take_over_steps(
        &self,
        change: &mut RunChange,
        bundle: &CompiledBundle,
    ) -> Result<Option<ProcessClaim>> {
        let is_process = change.run.state.parallel.is_some();
        let is_abandoned =
            |call: &StoredCall| call.fact.is_some() || (is_process && is_a_plain_read(call));
        let mut calls = self.lifecycle.give_up_on(change, is_abandoned).await?;
        let Some(steps) = &mut change.run.state.parallel else { return Ok(None) };
        calls.retain(|call| !is_abandoned(call));
        steps.keep_only(|step| calls.iter().any(|call| call.step == step));
        let unfinished = calls.iter().filter_map(|call| {
            let key = steps.key(call.step)?;
            Some(UnfinishedStep {
                step: call.step,
                key,
                may_act: key.class == CallClass::Action && !call.was_refused(),
            })
        });
        Ok(Some(ProcessClaim {
            unfinished: unfinished.collect(),
            next_step: steps.next(),
            addresses: bundle.rules.addresses(&change.run.spec.agent),
        }))
    }
}

/// One that needed nobody's approval, and so can simply be made again.
fn is_a_plain_read(call: &StoredCall) -> bool {
    call.grant.is_some() && !call.is_granted_action() && call.waited.wait.is_none()
}
